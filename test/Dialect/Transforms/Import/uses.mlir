// RUN: diecast-opt %s --split-input-file --diecast-import --verify-diagnostics | FileCheck %s

// Kinds come from uses, whatever the names say. A channel is an output feature.

// CHECK: diecast.param @bias : tensor<4x6xf32> channels [1]
// CHECK: diecast.param @weight : tensor<6xf32> channels []
// CHECK: diecast.param @table : tensor<6x6xf32> channels [0]
// CHECK-DAG: diecast.use 0 weight %arg1 compute f32 output f32
// CHECK-DAG: diecast.use 1 bias %arg2 compute f32 output f32 {weight = 0 : i64}
// CHECK-DAG: diecast.use 2 buffer %arg3
// CHECK-DAG: diecast.use 3 other %arg4
func.func @kinds(%x: tensor<2x4xf32>, %w: tensor<4x6xf32> {diecast.param = "bias"},
                 %b: tensor<6xf32> {diecast.param = "weight"},
                 %t: tensor<6x6xf32> {diecast.buffer = "table"},
                 %g: tensor<2x6xf32> {diecast.param = "gain"}) -> tensor<2x6xf32> {
  %z = arith.constant dense<0.0> : tensor<2x6xf32>
  %bb = linalg.broadcast ins(%b : tensor<6xf32>) outs(%z : tensor<2x6xf32>) dimensions = [0]
  %y = linalg.matmul ins(%x, %w : tensor<2x4xf32>, tensor<4x6xf32>) outs(%bb : tensor<2x6xf32>) -> tensor<2x6xf32>
  %u = linalg.matmul ins(%y, %t : tensor<2x6xf32>, tensor<6x6xf32>) outs(%z : tensor<2x6xf32>) -> tensor<2x6xf32>
  %r = arith.addf %u, %g : tensor<2x6xf32>
  return %r : tensor<2x6xf32>
}

// -----

// Two uses that share a view get one each, and calls are inlined.

// CHECK-LABEL: func.func @shared
// CHECK: %[[FIRST:.*]] = diecast.use 0 weight %arg1
// CHECK: linalg.transpose ins(%[[FIRST]]
// CHECK-NEXT: %[[A:.*]] = linalg.matmul
// CHECK-NEXT: diecast.mark %[[A]] {scope = "a"}
// CHECK: %[[SECOND:.*]] = diecast.use 1 weight %arg1
// CHECK: linalg.transpose ins(%[[SECOND]]
// CHECK-NEXT: %[[B:.*]] = linalg.matmul
// CHECK-NEXT: diecast.mark %[[B]] {scope = "b"}
!t = tensor<2x2xf32>
func.func @shared(%x: !t, %w: !t {diecast.param = "w"}) -> !t {
  %e = tensor.empty() : !t
  %wt = linalg.transpose ins(%w : !t) outs(%e : !t) permutation = [1, 0]
  %a = call @apply(%x, %wt) {diecast.scope = "a"} : (!t, !t) -> !t
  %b = call @apply(%a, %wt) {diecast.scope = "b"} : (!t, !t) -> !t
  return %b : !t
}

func.func private @apply(%x: !t, %w: !t) -> !t {
  %z = arith.constant dense<0.0> : !t
  %y = linalg.matmul ins(%x, %w : !t, !t) outs(%z : !t) -> !t
  return %y : !t
}

// -----

// The narrowing of an fp32 accumulator is the contraction's own output dtype.

// CHECK: diecast.use 0 weight %arg1 compute bf16 output bf16
func.func @narrow(%x: tensor<2x2xbf16>, %w: tensor<2x2xbf16> {diecast.param = "w"}) -> tensor<2x2xbf16> {
  %z = arith.constant dense<0.0> : tensor<2x2xf32>
  %y = linalg.matmul ins(%x, %w : tensor<2x2xbf16>, tensor<2x2xbf16>) outs(%z : tensor<2x2xf32>) -> tensor<2x2xf32>
  %r = arith.truncf %y : tensor<2x2xf32> to tensor<2x2xbf16>
  return %r : tensor<2x2xbf16>
}

// -----

// CHECK: code = "missing-scope"
// expected-warning @unknown {{1 contraction(s) have no diecast.scope}}
module attributes {diecast.modules = {"." = ["Net"]}} {
  func.func @lost(%x: tensor<2x2xf32>) -> tensor<2x2xf32> {
    %y = linalg.matmul ins(%x, %x : tensor<2x2xf32>, tensor<2x2xf32>) outs(%x : tensor<2x2xf32>) -> tensor<2x2xf32>
    return %y : tensor<2x2xf32>
  }
}

// -----

// A scope is inherited from any op around a contraction.

// CHECK-LABEL: func @nested
module attributes {diecast.modules = {"." = ["Net"]}} {
  func.func @nested(%x: tensor<2x2xf32>, %c: tensor<i1>) -> tensor<2x2xf32> {
    %b = tensor.extract %c[] : tensor<i1>
    %outer = scf.if %b -> tensor<2x2xf32> {
      %inner = scf.execute_region -> tensor<2x2xf32> {
        %y = linalg.matmul ins(%x, %x : tensor<2x2xf32>, tensor<2x2xf32>) outs(%x : tensor<2x2xf32>) -> tensor<2x2xf32>
        scf.yield %y : tensor<2x2xf32>
      } {diecast.scope = "."}
      scf.yield %inner : tensor<2x2xf32>
    } else {
      scf.yield %x : tensor<2x2xf32>
    }
    return %outer : tensor<2x2xf32>
  }
}

// -----

// A view in a loop is copied there, and a use stays outside.

// CHECK-LABEL: func.func @view_in_loop
// CHECK: %[[USE:.*]] = diecast.use 0 weight %arg1
// CHECK: scf.for
// CHECK: linalg.transpose ins(%[[USE]]
!t = tensor<2x2xf32>
func.func @view_in_loop(%x: !t, %w: !t {diecast.param = "w"}) -> !t {
  %one = arith.constant 1 : index
  %many = arith.constant 1000 : index
  %y = scf.for %i = %one to %many step %one iter_args(%h = %x) -> !t {
    %wt = linalg.transpose ins(%w : !t) outs(%h : !t) permutation = [1, 0]
    %0 = linalg.matmul ins(%h, %wt : !t, !t) outs(%h : !t) -> !t
    scf.yield %0 : !t
  }
  return %y : !t
}

// -----

// An embedding's channels are the axis that is looked up. If no axis of the
// table is, they are its rows.

// CHECK: diecast.param @flipped : tensor<4x4xf32> channels [1]
// CHECK: diecast.param @strided : tensor<4x4xf32> channels [0]
// CHECK: diecast.param @repeated : tensor<4xf32> channels []
// CHECK-LABEL: func.func @embeddings
// CHECK-COUNT-3: diecast.use {{.}} embedding
!t = tensor<4x4xf32>
func.func @embeddings(%ids: tensor<4xi64>, %a: !t {diecast.param = "flipped"}, %b: !t {diecast.param = "strided"},
                      %c: tensor<4xf32> {diecast.param = "repeated"}) -> !t {
  %e = tensor.empty() : !t
  %flipped = linalg.transpose ins(%a : !t) outs(%e : !t) permutation = [1, 0]
  %strided = tensor.extract_slice %b[0, 0] [2, 4] [2, 1] : !t to tensor<2x4xf32>
  %repeated = linalg.broadcast ins(%c : tensor<4xf32>) outs(%e : !t) dimensions = [0]
  %y = linalg.generic {indexing_maps = [affine_map<(i, j) -> (i)>, affine_map<(i, j) -> (i, j)>],
                       iterator_types = ["parallel", "parallel"]} ins(%ids : tensor<4xi64>) outs(%e : !t) {
  ^bb0(%id: i64, %out: f32):
    %i = arith.index_cast %id : i64 to index
    %j = linalg.index 1 : index
    %0 = tensor.extract %flipped[%i, %j] : !t
    %1 = tensor.extract %strided[%i, %j] : tensor<2x4xf32>
    %2 = tensor.extract %repeated[%i, %j] : !t
    %3 = math.fma %0, %1, %2 : f32
    linalg.yield %3 : f32
  } -> !t
  return %y : !t
}

// -----

// A backward use that sums along the parameter's channels names its own.

// CHECK: diecast.param @w : tensor<2x2xf32> channels [1]
// CHECK-LABEL: func.func @backward
// CHECK: diecast.use 0 weight %arg1 compute f32 output f32 :
// CHECK: diecast.use 1 weight %arg1 {{.*}}channels = array<i64: 0>
!t = tensor<2x2xf32>
func.func @backward(%x: !t, %w: !t {diecast.param = "w"}) -> (!t, !t {diecast.grad = "w"}) {
  %y = linalg.matmul ins(%x, %w : !t, !t) outs(%x : !t) -> !t
  %d = linalg.matmul ins(%w, %y : !t, !t) outs(%x : !t) -> !t
  return %y, %d : !t, !t
}
