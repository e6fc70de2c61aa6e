// RUN: echo '{version: 1, rules: [{module: a.q, compute: bf16}]}' > %t.yaml
// RUN: diecast-opt %s --diecast-import --diecast-apply-policy=policy=%t.yaml | FileCheck %s

// A bias of positions is no QK^T, and a gate does not hide the output projection.

// CHECK: linalg.matmul {diecast.compute = bf16, diecast.unit = "a"}
// CHECK: %[[SLOPES:.*]] = diecast.use 1 buffer
// CHECK: linalg.matmul ins(%[[SLOPES]], %arg1
// CHECK: linalg.matmul {diecast.compute = bf16, diecast.unit = "a"}
// CHECK: diecast.use 2 weight %arg3 compute bf16 output bf16 {module = "a.o", unit = "a"}
!t = tensor<4x4xf32>
func.func @f(%x: !t, %positions: !t, %wq: !t {diecast.param = "a.q.weight"},
             %wo: !t {diecast.param = "a.o.weight"}, %slopes: !t {diecast.buffer = "slopes"}) -> !t {
  %z = arith.constant dense<0.0> : !t
  %q = linalg.matmul ins(%x, %wq : !t, !t) outs(%z : !t) -> !t
  %scores = linalg.matmul ins(%q, %x : !t, !t) outs(%z : !t) -> !t
  %bias = linalg.matmul ins(%slopes, %positions : !t, !t) outs(%z : !t) -> !t
  %s = arith.addf %scores, %bias : !t
  %p = linalg.softmax dimension(1) ins(%s : !t) outs(%z : !t) -> !t
  %a = linalg.matmul ins(%p, %x : !t, !t) outs(%z : !t) -> !t
  %gated = arith.mulf %a, %x : !t
  %o = linalg.matmul ins(%gated, %wo : !t, !t) outs(%z : !t) -> !t
  return %o : !t
}
