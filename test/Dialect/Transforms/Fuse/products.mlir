// DEFINE: %{fuse} = --diecast-import --diecast-apply-policy=policy=%inputs/fp8.yaml \
// DEFINE:   --diecast-layerwise-cast --diecast-shard --diecast-fuse
// RUN: diecast-opt %inputs/linear.mlir %{fuse} | FileCheck %s --check-prefix=LINEAR
// RUN: diecast-opt %inputs/tied.mlir %{fuse} | FileCheck %s --check-prefix=TIED
// RUN: diecast-opt %s --split-input-file %{fuse} | FileCheck %s --implicit-check-not=unfused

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

// A weight on the left gives the transpose of the result.

// CHECK-LABEL: func.func @weight_first(
// CHECK: linalg.transpose ins(%arg0
// CHECK: diecast.fused_gemm {{.*}} axis 1
// CHECK: linalg.transpose
!t = tensor<4x4xf32>
func.func @weight_first(%x: !t, %w: !t {diecast.param = "w"}) -> !t {
  %z = arith.constant dense<0.0> : !t
  %y = linalg.matmul ins(%w, %x : !t, !t) outs(%z : !t) -> !t
  return %y : !t
}

// -----

// Loops that walk the weight in order count as one.

// CHECK-LABEL: func.func @heads(
// CHECK: tensor.collapse_shape %arg0 {{.*}} into tensor<5x6xf32>
// CHECK: diecast.fused_gemm {{.*}} axis 0 {{.*}} -> tensor<5x8xf32>
// CHECK: tensor.expand_shape {{.*}} into tensor<5x2x4xf32>
func.func @heads(%x: tensor<5x2x3xf32>, %w: tensor<6x8xf32> {diecast.param = "w"}) -> tensor<5x2x4xf32> {
  %split = tensor.expand_shape %w [[0, 1], [2, 3]] output_shape [2, 3, 2, 4] : tensor<6x8xf32> into tensor<2x3x2x4xf32>
  %z = arith.constant dense<0.0> : tensor<5x2x4xf32>
  %y = linalg.contract indexing_maps = [affine_map<(m, h, d, g, e) -> (m, h, d)>, affine_map<(m, h, d, g, e) -> (h, d, g, e)>, affine_map<(m, h, d, g, e) -> (m, g, e)>]
      ins(%x, %split : tensor<5x2x3xf32>, tensor<2x3x2x4xf32>) outs(%z : tensor<5x2x4xf32>) -> tensor<5x2x4xf32>
  return %y : tensor<5x2x4xf32>
}

// -----

// A vector is a matrix of one row.

// CHECK-LABEL: func.func @vector(
// CHECK: diecast.fused_gemm {{.*}} -> tensor<4x1xf32>
// CHECK: tensor.collapse_shape {{.*}} into tensor<4xf32>
!t = tensor<4x4xf32>
func.func @vector(%x: !t, %w: tensor<1x4xf32> {diecast.param = "w"}) -> tensor<4xf32> {
  %row = tensor.extract_slice %w[0, 0] [1, 4] [1, 1] : tensor<1x4xf32> to tensor<4xf32>
  %z = arith.constant dense<0.0> : tensor<4xf32>
  %y = linalg.matvec ins(%x, %row : !t, tensor<4xf32>) outs(%z : tensor<4xf32>) -> tensor<4xf32>
  return %y : tensor<4xf32>
}

// -----

// A size that only a cast hides is still known.

// CHECK-LABEL: func.func @hidden_size(
// CHECK: diecast.fused_gemm {{.*}} axis 0 offsets [0, 0] {{.*}} -> tensor<4x4xf32>
!t = tensor<4x4xf32>
func.func @hidden_size(%x: !t, %w: tensor<4x2x2xf32> {diecast.param = "w"}) -> !t {
  %flat = tensor.collapse_shape %w [[0, 1, 2]] : tensor<4x2x2xf32> into tensor<16xf32>
  %hidden = tensor.cast %flat : tensor<16xf32> to tensor<?xf32>
  %four = arith.constant 4 : index
  %rows = tensor.expand_shape %hidden [[0, 1]] output_shape [%four, 4] : tensor<?xf32> into tensor<?x4xf32>
  %z = arith.constant dense<0.0> : !t
  %y = linalg.matmul ins(%x, %rows : !t, tensor<?x4xf32>) outs(%z : !t) -> !t
  return %y : !t
}

// -----

// The gather is held until the last fused op has read it.

// CHECK-LABEL: func.func @held(
// CHECK: diecast.fused_gemm
// CHECK: math.exp
// CHECK: diecast.fused_gemm
// CHECK-NEXT: diecast.release
!t = tensor<4x4xf32>
func.func @held(%x: !t, %w: !t {diecast.param = "w"}) -> !t {
  %z = arith.constant dense<0.0> : !t
  %0 = linalg.matmul ins(%x, %w : !t, !t) outs(%z : !t) -> !t
  %1 = math.exp %0 : !t
  %2 = linalg.matmul ins(%1, %w : !t, !t) outs(%z : !t) -> !t
  return %2 : !t
}
