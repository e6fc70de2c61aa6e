// RUN: diecast-opt %s --split-input-file --diecast-import \
// RUN:   "--diecast-apply-policy=text='{version: 1, rules: [{name: b.weight, compute: bf16}]}'" \
// RUN:   --diecast-layerwise-cast | FileCheck %s

// Two modules' weights meet in one unit, and each keeps its own compute dtype.

// CHECK-LABEL: @two_weights
// CHECK: diecast.unit "b" compute f32 ->
// CHECK: %[[A:.*]] = diecast.cast weight %arg0 {{.*}} -> tensor<4x4xf32>
// CHECK: %[[B:.*]] = diecast.cast weight %arg1 {{.*}} -> tensor<4x4xbf16>
// CHECK: %[[WIDE:.*]] = diecast.round %[[B]] : tensor<4x4xbf16> -> tensor<4x4xf32>
// CHECK: %[[PRODUCT:.*]] = linalg.matmul ins(%[[A]], %[[WIDE]]
// CHECK-NEXT: diecast.yield %[[PRODUCT]]
!t = tensor<4x4xf32>
func.func @two_weights(%a: !t {diecast.param = "a.weight"}, %b: !t {diecast.param = "b.weight"}) -> !t {
  %z = arith.constant dense<0.0> : !t
  %y = linalg.matmul ins(%a, %b : !t, !t) outs(%z : !t) -> !t
  return %y : !t
}

// -----

// So do a weight and another module's buffer, as in a spectral norm.

// CHECK-LABEL: @weight_and_buffer
// CHECK: diecast.unit "b" compute bf16
// CHECK-NOT: diecast.unit
// CHECK: diecast.cast buffer %arg1
!t = tensor<4x4xf32>
func.func @weight_and_buffer(%b: !t {diecast.param = "b.weight"}, %v: !t {diecast.buffer = "norm.v"}) -> !t {
  %z = arith.constant dense<0.0> : !t
  %y = linalg.matmul ins(%b, %v : !t, !t) outs(%z : !t) -> !t
  return %y : !t
}

// -----

// And the weights of one loop, where a contraction of another dtype has a unit
// inside the loop's.

// CHECK-LABEL: @loop
// CHECK: diecast.unit "b" compute bf16
// CHECK-COUNT-2: diecast.cast weight
// CHECK: scf.for
// CHECK: diecast.unit "b" compute f32
// CHECK-NEXT: linalg.matmul {{.*}} : tensor<4x4xf32>, tensor<4x4xf32>)
// CHECK-NEXT: diecast.yield
// CHECK-NOT: diecast.unit
!t = tensor<4x4xf32>
func.func @loop(%x: !t, %a: !t {diecast.param = "a.weight"}, %b: !t {diecast.param = "b.weight"}) -> !t {
  %z = arith.constant dense<0.0> : !t
  %one = arith.constant 1 : index
  %many = arith.constant 1000 : index
  %y = scf.for %i = %one to %many step %one iter_args(%h = %x) -> !t {
    %0 = linalg.matmul ins(%h, %a : !t, !t) outs(%z : !t) -> !t
    %1 = linalg.matmul ins(%0, %b : !t, !t) outs(%z : !t) -> !t
    scf.yield %1 : !t
  }
  return %y : !t
}
