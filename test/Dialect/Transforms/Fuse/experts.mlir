// RUN: diecast-opt %s --diecast-import=entry=each_row,transposed,half,biased,reversed,two_rows_each,view_first \
// RUN:   --diecast-apply-policy --diecast-layerwise-cast --diecast-shard --diecast-fuse | FileCheck %s

!stack = tensor<4x2x2xf32>
!picked = tensor<3x2x2xf32>
!rows = tensor<3x2xf32>
#pick = {iterator_types = ["parallel", "parallel", "parallel"],
         indexing_maps = [affine_map<(s, a, b) -> (s)>, affine_map<(s, a, b) -> (s, a, b)>]}
#each_row = [affine_map<(s, n, k) -> (s, k)>, affine_map<(s, n, k) -> (s, n, k)>, affine_map<(s, n, k) -> (s, n)>]

func.func private @pick(%w: !stack, %ids: tensor<3xi64>) -> !picked {
  %room = tensor.empty() : !picked
  %p = linalg.generic #pick ins(%ids : tensor<3xi64>) outs(%room : !picked) {
  ^bb0(%id: i64, %out: f32):
    %e = arith.index_cast %id : i64 to index
    %a = linalg.index 1 : index
    %b = linalg.index 2 : index
    %v = tensor.extract %w[%e, %a, %b] : !stack
    linalg.yield %v : f32
  } -> !picked
  return %p : !picked
}

// Each row is multiplied by its own expert, and no other is read.

// CHECK-LABEL: func.func @each_row(
// CHECK-NOT: diecast.pick
// CHECK: diecast.fused_gemm %arg0, %{{.*}}[%arg1] axis 1 offsets [0, 0]
func.func @each_row(%x: !rows, %ids: tensor<3xi64>, %w: !stack {diecast.param = "w"}) -> !rows {
  %p = call @pick(%w, %ids) : (!stack, tensor<3xi64>) -> !picked
  %z = arith.constant dense<0.0> : !rows
  %y = linalg.contract indexing_maps = #each_row ins(%x, %p : !rows, !picked) outs(%z : !rows) -> !rows
  return %y : !rows
}

// CHECK-LABEL: func.func @transposed(
// CHECK: diecast.fused_gemm %arg0, %{{.*}}[%arg1] axis 0 offsets [0, 0]
func.func @transposed(%x: !rows, %ids: tensor<3xi64>, %w: !stack {diecast.param = "w"}) -> !rows {
  %p = call @pick(%w, %ids) : (!stack, tensor<3xi64>) -> !picked
  %t = linalg.transpose ins(%p : !picked) outs(%p : !picked) permutation = [0, 2, 1]
  %z = arith.constant dense<0.0> : !rows
  %y = linalg.contract indexing_maps = #each_row ins(%x, %t : !rows, !picked) outs(%z : !rows) -> !rows
  return %y : !rows
}

// The gate and up halves of one stack are windows on each matrix.

// CHECK-LABEL: func.func @half(
// CHECK: diecast.fused_gemm %arg0, %{{.*}}[%arg1] axis 1 offsets [1, 0]
func.func @half(%x: !rows, %ids: tensor<3xi64>, %w: !stack {diecast.param = "w"}) -> tensor<3x1xf32> {
  %p = call @pick(%w, %ids) : (!stack, tensor<3xi64>) -> !picked
  %up = tensor.extract_slice %p[0, 1, 0] [3, 1, 2] [1, 1, 1] : !picked to tensor<3x1x2xf32>
  %z = arith.constant dense<0.0> : tensor<3x1xf32>
  %y = linalg.contract indexing_maps = #each_row ins(%x, %up : !rows, tensor<3x1x2xf32>) outs(%z : tensor<3x1xf32>) -> tensor<3x1xf32>
  return %y : tensor<3x1xf32>
}

// A product with experts takes no bias.

// CHECK-LABEL: func.func @biased(
// CHECK: diecast.fused_gemm %arg0, %{{.*}}[%arg1] axis
// CHECK: arith.addf
func.func @biased(%x: !rows, %ids: tensor<3xi64>, %w: !stack {diecast.param = "w"}, %b: tensor<2xf32> {diecast.param = "b"}) -> !rows {
  %p = call @pick(%w, %ids) : (!stack, tensor<3xi64>) -> !picked
  %z = arith.constant dense<0.0> : !rows
  %y = linalg.contract indexing_maps = #each_row ins(%x, %p : !rows, !picked) outs(%z : !rows) -> !rows
  %all = linalg.broadcast ins(%b : tensor<2xf32>) outs(%z : !rows) dimensions = [0]
  %r = arith.addf %y, %all : !rows
  return %r : !rows
}

// Reversed, row i no longer has the expert that its own number names.

// CHECK-LABEL: func.func @reversed(
// CHECK: unfused = "its experts are not picked one for each row"
func.func @reversed(%x: !rows, %ids: tensor<3xi64>, %w: !stack {diecast.param = "w"}) -> !rows {
  %p = call @pick(%w, %ids) : (!stack, tensor<3xi64>) -> !picked
  %r = tensor.extract_slice %p[2, 0, 0] [3, 2, 2] [-1, 1, 1] : !picked to !picked
  %z = arith.constant dense<0.0> : !rows
  %y = linalg.contract indexing_maps = #each_row ins(%x, %r : !rows, !picked) outs(%z : !rows) -> !rows
  return %y : !rows
}

// CHECK-LABEL: func.func @two_rows_each(
// CHECK: unfused = "its experts are not picked one for each row"
func.func @two_rows_each(%x: !picked, %ids: tensor<3xi64>, %w: !stack {diecast.param = "w"}) -> !picked {
  %p = call @pick(%w, %ids) : (!stack, tensor<3xi64>) -> !picked
  %room = tensor.empty() : !picked
  %y = linalg.batch_matmul ins(%x, %p : !picked, !picked) outs(%room : !picked) -> !picked
  return %y : !picked
}

// The pick is of a view of the stack, and not of the stored one.

// CHECK-LABEL: func.func @view_first(
// CHECK: unfused = "its experts are not picked one for each row"
func.func @view_first(%x: !rows, %ids: tensor<3xi64>, %w: !stack {diecast.param = "w"}) -> !rows {
  %t = linalg.transpose ins(%w : !stack) outs(%w : !stack) permutation = [0, 2, 1]
  %p = call @pick(%t, %ids) : (!stack, tensor<3xi64>) -> !picked
  %z = arith.constant dense<0.0> : !rows
  %y = linalg.contract indexing_maps = #each_row ins(%x, %p : !rows, !picked) outs(%z : !rows) -> !rows
  return %y : !rows
}
