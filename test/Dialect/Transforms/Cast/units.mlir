// RUN: diecast-opt %s --split-input-file --diecast-import --diecast-apply-policy \
// RUN:   --diecast-layerwise-cast | FileCheck %s

!t = tensor<4x4xf32>

// A module whose weights have two dtypes gives two units.

// CHECK-LABEL: @two_dtypes
// CHECK: diecast.unit "mlp" compute f16
// CHECK: diecast.cast weight %arg1 {{.*}} -> tensor<4x4xf16>
// CHECK: diecast.unit "mlp" compute bf16
// CHECK: diecast.cast weight %arg2 {{.*}} -> tensor<4x4xbf16>
module attributes {diecast.policy = "{version: 1, rules: [{name: mlp.up, compute: fp16}, {name: mlp.down, compute: bf16}]}"} {
  func.func @two_dtypes(%x: !t, %up: !t {diecast.param = "mlp.up"}, %down: !t {diecast.param = "mlp.down"}) -> !t {
    %z = arith.constant dense<0.0> : !t
    %h = linalg.matmul ins(%x, %up : !t, !t) outs(%z : !t) -> !t
    %y = linalg.matmul ins(%h, %down : !t, !t) outs(%z : !t) -> !t
    return %y : !t
  }
}

// -----

!t = tensor<4x4xf32>

// A contraction that no rule governs keeps the graph's dtype, between two units.

// CHECK-LABEL: @ungoverned
// CHECK: %[[H:.*]] = diecast.unit "mlp" compute bf16
// CHECK: diecast.yield
// CHECK-NOT: diecast.unit
// CHECK: linalg.matmul ins(%[[H]], %arg0 : tensor<4x4xf32>, tensor<4x4xf32>)
// CHECK: diecast.unit "mlp" compute bf16
module attributes {diecast.policy = "{version: 1, rules: [{module: mlp, compute: bf16}]}"} {
  func.func @ungoverned(%x: !t, %up: !t {diecast.param = "mlp.up"}, %down: !t {diecast.param = "mlp.down"}) -> !t {
    %z = arith.constant dense<0.0> : !t
    %h = linalg.matmul ins(%x, %up : !t, !t) outs(%z : !t) -> !t
    %m = linalg.matmul ins(%h, %x : !t, !t) outs(%z : !t) -> !t
    %y = linalg.matmul ins(%m, %down : !t, !t) outs(%z : !t) -> !t
    return %y : !t
  }
}

// -----

// A unit with no contraction has no dtype, and an integer has no unit.

// CHECK-LABEL: @returned
// CHECK-NEXT: %[[W:.*]] = diecast.unit "norm" -> tensor<4xf32>
// CHECK-NEXT: diecast.cast other
// CHECK: return %[[W]], %arg1 :
func.func @returned(%w: tensor<4xf32> {diecast.param = "norm.weight"},
                    %n: tensor<i64> {diecast.buffer = "norm.count"}) -> (tensor<4xf32>, tensor<i64>) {
  return %w, %n : tensor<4xf32>, tensor<i64>
}
