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

// A map that reads its destination keeps it.

// CHECK-LABEL: func @reading_map
// CHECK: linalg.generic {{.*}} ins(%arg0 : tensor<2xf32>) outs(%arg1 : tensor<2xf32>)
func.func @reading_map(%x: tensor<2xf32>, %y: tensor<2xf32>) -> tensor<2xf32> {
  %sum = linalg.map ins(%x : tensor<2xf32>) outs(%y : tensor<2xf32>) (%a: f32, %b: f32) {
    %c = arith.addf %a, %b : f32
    linalg.yield %c : f32
  }
  return %sum : tensor<2xf32>
}
