// DEFINE: %{fuse} = --diecast-import --diecast-apply-policy=policy=%inputs/fp8.yaml \
// DEFINE:   --diecast-layerwise-cast --diecast-shard --diecast-fuse
// RUN: diecast-opt %inputs/linear.mlir %{fuse} | FileCheck %s --check-prefix=LINEAR
// RUN: diecast-opt %inputs/tied.mlir %{fuse} | FileCheck %s --check-prefix=TIED
// RUN: diecast-opt %s --split-input-file %{fuse} | FileCheck %s
// RUN: diecast-opt %s --split-input-file %{fuse} --remarks-filter=diecast-fuse -o %t 2>&1 \
// RUN:   | FileCheck %s --check-prefix=REMARK

// LINEAR: %[[WHOLE:.*]]:2 = diecast.gather_wait
// LINEAR-NOT: linalg.
// LINEAR: %[[BIAS:.*]] = diecast.cast bias %[[WHOLE]]#1
// LINEAR: diecast.fused_gemm %arg0, %[[WHOLE]]#0 bias(%[[BIAS]] : tensor<6xf32>) axis 1 offsets [0, 0] compute bf16 output bf16 {{.*}} -> tensor<?x6xf32>
// LINEAR-NEXT: diecast.release
// LINEAR-NOT: diecast.round

// TIED: %[[TABLE:.*]] = diecast.gather_wait
// TIED-NOT: diecast.cast
// TIED: diecast.lookup %[[TABLE]]
// TIED: diecast.fused_gemm %{{.*}}, %[[TABLE]] axis 1

// CHECK-LABEL: @sliced_and_broadcast
// CHECK-NOT: diecast.cast
// CHECK: diecast.fused_gemm %arg0, {{.*}} axis 1 offsets [4, 0] {{.*}} -> tensor<?x3x2xf32>
func.func @sliced_and_broadcast(%x: tensor<?x3x4xf32>, %w: tensor<6x4xf32> {diecast.param = "w"}) -> tensor<?x3x2xf32> {
  %c0 = arith.constant 0 : index
  %batch = tensor.dim %x, %c0 : tensor<?x3x4xf32>
  %rows = tensor.extract_slice %w[4, 0] [2, 4] [1, 1] : tensor<6x4xf32> to tensor<2x4xf32>
  %et = tensor.empty() : tensor<4x2xf32>
  %wt = linalg.transpose ins(%rows : tensor<2x4xf32>) outs(%et : tensor<4x2xf32>) permutation = [1, 0]
  %eb = tensor.empty(%batch) : tensor<?x4x2xf32>
  %wb = linalg.broadcast ins(%wt : tensor<4x2xf32>) outs(%eb : tensor<?x4x2xf32>) dimensions = [0]
  %zero = arith.constant 0.0 : f32
  %e = tensor.empty(%batch) : tensor<?x3x2xf32>
  %z = linalg.fill ins(%zero : f32) outs(%e : tensor<?x3x2xf32>) -> tensor<?x3x2xf32>
  %y = linalg.batch_matmul ins(%x, %wb : tensor<?x3x4xf32>, tensor<?x4x2xf32>) outs(%z : tensor<?x3x2xf32>) -> tensor<?x3x2xf32>
  return %y : tensor<?x3x2xf32>
}

// -----

// The first use decides the channels, so the second sums across them.

// CHECK-LABEL: @both_orientations
// CHECK: diecast.fused_gemm {{.*}} axis 0 {{.*}} per 4x1
// CHECK: diecast.fused_gemm {{.*}} axis 1 {{.*}} per 4x1
!t = tensor<4x4xf32>
func.func @both_orientations(%x: !t, %w: !t {diecast.param = "w"}) -> !t {
  %z = arith.constant dense<0.0> : !t
  %y = linalg.matmul ins(%x, %w : !t, !t) outs(%z : !t) -> !t
  %r = linalg.matmul ins(%w, %y : !t, !t) outs(%z : !t) -> !t
  return %r : !t
}

// -----

// CHECK-LABEL: @convolution
// CHECK: unfused = "its contraction is not one plain matrix product"
// REMARK: remark: {{.*}}its contraction is not one plain matrix product
func.func @convolution(%x: tensor<1x2x8xf32>, %w: tensor<3x2x3xf32> {diecast.param = "w"}) -> tensor<1x3x6xf32> {
  %z = arith.constant dense<0.0> : tensor<1x3x6xf32>
  %y = linalg.conv_1d_ncw_fcw ins(%x, %w : tensor<1x2x8xf32>, tensor<3x2x3xf32>) outs(%z : tensor<1x3x6xf32>) -> tensor<1x3x6xf32>
  return %y : tensor<1x3x6xf32>
}

// -----

// CHECK-LABEL: @every_other_row
// CHECK: unfused = "its rows are not rows of the stored matrix"
func.func @every_other_row(%x: tensor<2x2xf32>, %w: tensor<4x2xf32> {diecast.param = "w"}) -> tensor<2x2xf32> {
  %z = arith.constant dense<0.0> : tensor<2x2xf32>
  %s = tensor.extract_slice %w[0, 0] [2, 2] [2, 1] : tensor<4x2xf32> to tensor<2x2xf32>
  %y = linalg.matmul ins(%x, %s : tensor<2x2xf32>, tensor<2x2xf32>) outs(%z : tensor<2x2xf32>) -> tensor<2x2xf32>
  return %y : tensor<2x2xf32>
}

// -----

// Reversed, row i no longer has the expert that its own number names.
// CHECK-LABEL: func.func @reversed_picks
// CHECK: diecast.pick
// CHECK-NOT: diecast.fused_gemm
// REMARK: its experts are not picked one for each row
func.func @reversed_picks(%x: tensor<3x2xf32>, %ids: tensor<3xi64>,
                          %w: tensor<4x2x2xf32> {diecast.param = "experts.weight"}) -> tensor<3x2xf32> {
  %room = tensor.empty() : tensor<3x2x2xf32>
  %picked = linalg.generic {iterator_types = ["parallel", "parallel", "parallel"],
      indexing_maps = [affine_map<(s, a, b) -> (s)>, affine_map<(s, a, b) -> (s, a, b)>]}
      ins(%ids : tensor<3xi64>) outs(%room : tensor<3x2x2xf32>) {
  ^bb0(%id: i64, %out: f32):
    %expert = arith.index_cast %id : i64 to index
    %i = linalg.index 1 : index
    %j = linalg.index 2 : index
    %value = tensor.extract %w[%expert, %i, %j] : tensor<4x2x2xf32>
    linalg.yield %value : f32
  } -> tensor<3x2x2xf32>
  %reversed = tensor.extract_slice %picked[2, 0, 0] [3, 2, 2] [-1, 1, 1] : tensor<3x2x2xf32> to tensor<3x2x2xf32>
  %zeros = arith.constant dense<0.0> : tensor<3x2xf32>
  %y = linalg.contract indexing_maps = [affine_map<(s, n, k) -> (s, k)>, affine_map<(s, n, k) -> (s, n, k)>,
      affine_map<(s, n, k) -> (s, n)>] ins(%x, %reversed : tensor<3x2xf32>, tensor<3x2x2xf32>)
      outs(%zeros : tensor<3x2xf32>) -> tensor<3x2xf32>
  return %y : tensor<3x2xf32>
}
