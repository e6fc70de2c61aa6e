// RUN: diecast-opt %s --diecast-import=entry=weight,routed_by_buffer,not_picks | FileCheck %s
// RUN: diecast-opt %s --diecast-upstream-pipeline=entry=weight,routed_by_buffer | FileCheck %s --check-prefix=BACK

!stack = tensor<4x2x2xf32>
!picked = tensor<3x2x2xf32>
#pick = {iterator_types = ["parallel", "parallel", "parallel"],
         indexing_maps = [affine_map<(s, a, b) -> (s)>, affine_map<(s, a, b) -> (s, a, b)>]}

// A copy of whole matrices for a contraction is a view, so the stack is a weight.

// CHECK: diecast.param @w : tensor<4x2x2xf32> channels [0, 2]
// CHECK-LABEL: func.func @weight
// CHECK: %[[USE:.*]] = diecast.use 0 weight %arg2
// CHECK: diecast.pick %[[USE]][%arg1]

// A pick that does not fuse becomes its loops again.

// BACK-LABEL: func.func @weight
// BACK: linalg.generic {{.*}} ins(%arg1 : tensor<3xi64>)
// BACK: tensor.extract {{.*}} : tensor<4x2x2xf32>
func.func @weight(%x: !picked, %ids: tensor<3xi64>, %w: !stack {diecast.param = "w"}) -> !picked {
  %room = tensor.empty() : !picked
  %p = linalg.generic #pick ins(%ids : tensor<3xi64>) outs(%room : !picked) {
  ^bb0(%id: i64, %out: f32):
    %e = arith.index_cast %id : i64 to index
    %a = linalg.index 1 : index
    %b = linalg.index 2 : index
    %v = tensor.extract %w[%e, %a, %b] : !stack
    linalg.yield %v : f32
  } -> !picked
  %y = linalg.batch_matmul ins(%x, %p : !picked, !picked) outs(%room : !picked) -> !picked
  return %y : !picked
}

// Each contraction gets its own pick, and each pick its own use of the numbers.

// CHECK-LABEL: func.func @routed_by_buffer
// CHECK-COUNT-2: diecast.use {{.}} buffer %arg1
// BACK-LABEL: func.func @routed_by_buffer
// BACK-COUNT-2: linalg.generic {{.*}} ins(%arg1 : tensor<3xi64>)
func.func @routed_by_buffer(%x: !picked, %ids: tensor<3xi64> {diecast.buffer = "ids"},
                            %w: !stack {diecast.param = "w"}) -> !picked {
  %room = tensor.empty() : !picked
  %p = linalg.generic #pick ins(%ids : tensor<3xi64>) outs(%room : !picked) {
  ^bb0(%id: i64, %out: f32):
    %e = arith.index_cast %id : i64 to index
    %a = linalg.index 1 : index
    %b = linalg.index 2 : index
    %v = tensor.extract %w[%e, %a, %b] : !stack
    linalg.yield %v : f32
  } -> !picked
  %y = linalg.batch_matmul ins(%x, %p : !picked, !picked) outs(%room : !picked) -> !picked
  %z = linalg.batch_matmul ins(%y, %p : !picked, !picked) outs(%room : !picked) -> !picked
  return %z : !picked
}

// These transpose the matrices, change their values, number them in i32, read
// an input, and give their result to more than contractions.

// CHECK-LABEL: func.func @not_picks
// CHECK-NOT: diecast.pick
// CHECK: return
func.func @not_picks(%x: !picked, %ids: tensor<3xi64>, %narrow: tensor<3xi32>, %input: !stack,
                     %w: !stack {diecast.param = "w"}) -> (!picked, !picked) {
  %room = tensor.empty() : !picked
  %transposed = linalg.generic #pick ins(%ids : tensor<3xi64>) outs(%room : !picked) {
  ^bb0(%id: i64, %out: f32):
    %e = arith.index_cast %id : i64 to index
    %a = linalg.index 1 : index
    %b = linalg.index 2 : index
    %v = tensor.extract %w[%e, %b, %a] : !stack
    linalg.yield %v : f32
  } -> !picked
  %negated = linalg.generic #pick ins(%ids : tensor<3xi64>) outs(%room : !picked) {
  ^bb0(%id: i64, %out: f32):
    %e = arith.index_cast %id : i64 to index
    %a = linalg.index 1 : index
    %b = linalg.index 2 : index
    %v = tensor.extract %w[%e, %a, %b] : !stack
    %n = arith.negf %v : f32
    linalg.yield %n : f32
  } -> !picked
  %by_i32 = linalg.generic #pick ins(%narrow : tensor<3xi32>) outs(%room : !picked) {
  ^bb0(%id: i32, %out: f32):
    %e = arith.index_cast %id : i32 to index
    %a = linalg.index 1 : index
    %b = linalg.index 2 : index
    %v = tensor.extract %w[%e, %a, %b] : !stack
    linalg.yield %v : f32
  } -> !picked
  %of_input = linalg.generic #pick ins(%ids : tensor<3xi64>) outs(%room : !picked) {
  ^bb0(%id: i64, %out: f32):
    %e = arith.index_cast %id : i64 to index
    %a = linalg.index 1 : index
    %b = linalg.index 2 : index
    %v = tensor.extract %input[%e, %a, %b] : !stack
    linalg.yield %v : f32
  } -> !picked
  %returned = linalg.generic #pick ins(%ids : tensor<3xi64>) outs(%room : !picked) {
  ^bb0(%id: i64, %out: f32):
    %e = arith.index_cast %id : i64 to index
    %a = linalg.index 1 : index
    %b = linalg.index 2 : index
    %v = tensor.extract %w[%e, %a, %b] : !stack
    linalg.yield %v : f32
  } -> !picked
  %0 = linalg.batch_matmul ins(%x, %transposed : !picked, !picked) outs(%room : !picked) -> !picked
  %1 = linalg.batch_matmul ins(%0, %negated : !picked, !picked) outs(%room : !picked) -> !picked
  %2 = linalg.batch_matmul ins(%1, %by_i32 : !picked, !picked) outs(%room : !picked) -> !picked
  %3 = linalg.batch_matmul ins(%2, %of_input : !picked, !picked) outs(%room : !picked) -> !picked
  %4 = linalg.batch_matmul ins(%3, %returned : !picked, !picked) outs(%room : !picked) -> !picked
  return %4, %returned : !picked, !picked
}
