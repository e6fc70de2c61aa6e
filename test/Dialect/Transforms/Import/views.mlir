// RUN: diecast-opt %s --split-input-file --diecast-import | FileCheck %s

// A cast from bf16 to f16 is a view, though it widens and then narrows.

// CHECK-LABEL: func.func @converted(
// CHECK: diecast.use 0 weight %arg1 compute f16
!h = tensor<4x4xf16>
func.func @converted(%x: !h, %w: tensor<4x4xbf16> {diecast.param = "w"}) -> !h {
  %z = arith.constant dense<0.0> : !h
  %half = linalg.map ins(%w : tensor<4x4xbf16>) outs(%z : !h) (%in: bf16, %out: f16) {
    %wide = arith.extf %in : bf16 to f32
    %narrow = arith.truncf %wide : f32 to f16
    linalg.yield %narrow : f16
  }
  %y = linalg.matmul ins(%x, %half : !h, !h) outs(%z : !h) -> !h
  return %y : !h
}

// -----

// Arithmetic, a slice at a computed offset and a reversal are consumers.

// CHECK-LABEL: func.func @no_views(
// CHECK-COUNT-3: diecast.use {{.}} other
!t = tensor<4x4xf32>
func.func @no_views(%x: !t, %w: !t {diecast.param = "w"}, %tall: tensor<8x4xf32> {diecast.param = "tall"}, %at: tensor<i64>) -> !t {
  %z = arith.constant dense<0.0> : !t
  %negated = arith.negf %w : !t
  %offset = tensor.extract %at[] : tensor<i64>
  %i = arith.index_cast %offset : i64 to index
  %rows = tensor.extract_slice %tall[%i, 0] [4, 4] [1, 1] : tensor<8x4xf32> to !t
  %reversed = linalg.generic {indexing_maps = [affine_map<(i, j) -> (3 - i, j)>, affine_map<(i, j) -> (i, j)>],
                              iterator_types = ["parallel", "parallel"]} ins(%w : !t) outs(%z : !t) {
  ^bb0(%in: f32, %out: f32):
    linalg.yield %in : f32
  } -> !t
  %0 = linalg.matmul ins(%x, %negated : !t, !t) outs(%z : !t) -> !t
  %1 = linalg.matmul ins(%0, %rows : !t, !t) outs(%z : !t) -> !t
  %2 = linalg.matmul ins(%1, %reversed : !t, !t) outs(%z : !t) -> !t
  return %2 : !t
}

// -----

// Products of integers are no contractions.

// CHECK-LABEL: func.func @integers(
// CHECK: diecast.use 0 other %arg1 compute i32
!t = tensor<4x4xi32>
func.func @integers(%x: !t, %w: !t {diecast.param = "w"}) -> !t {
  %z = arith.constant dense<0> : !t
  %y = linalg.matmul ins(%x, %w : !t, !t) outs(%z : !t) -> !t
  return %y : !t
}

// -----

// A bias may come after a transpose or a reshape of the sums, but not after a
// broadcast or a slice.

// CHECK-LABEL: func.func @tails(
// CHECK: diecast.use 1 bias %arg2
// CHECK: diecast.use 3 other %arg2
// CHECK: diecast.use 5 other %arg2
!t = tensor<4x4xf32>
func.func @tails(%x: !t, %w: !t {diecast.param = "w"}, %b: !t {diecast.param = "b"}, %v: tensor<4xf32>) -> (!t, !t, !t) {
  %z = arith.constant dense<0.0> : !t
  %0 = linalg.matmul ins(%x, %w : !t, !t) outs(%z : !t) -> !t
  %flipped = linalg.transpose ins(%0 : !t) outs(%z : !t) permutation = [1, 0]
  %hidden = tensor.cast %flipped : !t to tensor<?x4xf32>
  %known = tensor.cast %hidden : tensor<?x4xf32> to !t
  %first = arith.addf %known, %b : !t
  %zv = arith.constant dense<0.0> : tensor<4xf32>
  %1 = linalg.vecmat ins(%v, %w : tensor<4xf32>, !t) outs(%zv : tensor<4xf32>) -> tensor<4xf32>
  %rows = linalg.broadcast ins(%1 : tensor<4xf32>) outs(%z : !t) dimensions = [0]
  %second = arith.addf %rows, %b : !t
  %2 = linalg.matmul ins(%x, %w : !t, !t) outs(%z : !t) -> !t
  %slice = tensor.extract_slice %2[3, 0] [4, 4] [-1, 1] : !t to !t
  %third = arith.addf %slice, %b : !t
  return %first, %second, %third : !t, !t, !t
}

// -----

// An addition that transposes the sums takes a bias too.

// CHECK-LABEL: func.func @transposing_sum(
// CHECK: diecast.use 1 bias %arg2
!t = tensor<4x4xf32>
func.func @transposing_sum(%x: !t, %w: !t {diecast.param = "w"}, %b: !t {diecast.param = "b"}) -> !t {
  %z = arith.constant dense<0.0> : !t
  %y = linalg.matmul ins(%x, %w : !t, !t) outs(%z : !t) -> !t
  %r = linalg.generic {indexing_maps = [affine_map<(i, j) -> (j, i)>, affine_map<(i, j) -> (i, j)>, affine_map<(i, j) -> (i, j)>],
                       iterator_types = ["parallel", "parallel"]} ins(%y, %b : !t, !t) outs(%z : !t) {
  ^bb0(%sum: f32, %bias: f32, %out: f32):
    %a = arith.addf %sum, %bias : f32
    linalg.yield %a : f32
  } -> !t
  return %r : !t
}

// -----

// A narrowing to another dtype than the operands' is the model's own cast.

// CHECK-LABEL: func.func @own_cast(
// CHECK: diecast.use 0 weight %arg1 compute f32 output f32
!t = tensor<4x4xf32>
func.func @own_cast(%x: !t, %w: !t {diecast.param = "w"}) -> tensor<4x4xbf16> {
  %z = arith.constant dense<0.0> : !t
  %y = linalg.matmul ins(%x, %w : !t, !t) outs(%z : !t) -> !t
  %r = arith.truncf %y : !t to tensor<4x4xbf16>
  return %r : tensor<4x4xbf16>
}
