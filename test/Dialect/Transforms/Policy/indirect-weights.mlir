// RUN: diecast-opt %s --diecast-import --diecast-apply-policy -o /dev/null 2>&1 | FileCheck %s

// A matrix that is scaled before its contraction is not of kind weight, and a
// rule for weights says so. The vector that scales it is no such case.

// CHECK: warning: the rule at <diecast.policy>:1:{{[0-9]+}} misses 'b.weight' because {{.*}} [missed-weight]
!t = tensor<4x4xf32>
module attributes {diecast.policy = "{version: 1, rules: [{kind: weight, storage: bf16}]}"} {
  func.func @f(%x: !t, %a: !t {diecast.param = "a.weight"}, %b: !t {diecast.param = "b.weight"},
               %gain: tensor<4xf32> {diecast.param = "b.gain"}) -> !t {
    %z = arith.constant dense<0.0> : !t
    %h = linalg.matmul ins(%x, %a : !t, !t) outs(%z : !t) -> !t
    %gains = linalg.broadcast ins(%gain : tensor<4xf32>) outs(%z : !t) dimensions = [0]
    %scaled = arith.mulf %b, %gains : !t
    %y = linalg.matmul ins(%h, %scaled : !t, !t) outs(%z : !t) -> !t
    return %y : !t
  }
}
