// RUN: diecast-opt %s --split-input-file --diecast-import \
// RUN:   "--diecast-apply-policy=text='{version: 1, rules: [{module: a.q, compute: bf16}]}'" | FileCheck %s

// A bias of positions is no QK^T, and a gate does not hide the output projection.

// CHECK: diecast.mark %{{.*}} scores "a" compute bf16
// CHECK: %[[SLOPES:.*]] = diecast.use 1 buffer
// CHECK: %[[BIAS:.*]] = linalg.matmul ins(%[[SLOPES]], %arg1
// CHECK: diecast.mark %[[BIAS]] :
// CHECK: diecast.mark %{{.*}} attention "a" compute bf16
// CHECK: diecast.use 2 weight %arg3 compute bf16 output bf16 {module = "a.o", {{.*}} unit = "a"}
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

// -----

// Heads that are written out one by one are one attention, and a loop around
// one does not hide the output projection.

// CHECK-LABEL: @heads
// CHECK: scores "a" compute bf16
// CHECK: scf.for
// CHECK: scores "a" compute bf16
// CHECK: diecast.use 1 weight %arg2 compute bf16 output bf16 {module = "a.o", {{.*}} unit = "a"}
!t = tensor<4x4xf32>
func.func @heads(%x: !t, %wq: !t {diecast.param = "a.q.weight"}, %wo: !t {diecast.param = "a.o.weight"}) -> !t {
  %z = arith.constant dense<0.0> : !t
  %one = arith.constant 1 : index
  %four = arith.constant 4 : index
  %q = linalg.matmul ins(%x, %wq : !t, !t) outs(%z : !t) -> !t
  %first = call @head(%q, %x) : (!t, !t) -> !t
  %last = scf.for %i = %one to %four step %one iter_args(%h = %z) -> !t {
    %next = func.call @head(%x, %q) : (!t, !t) -> !t
    scf.yield %next : !t
  }
  %both = arith.mulf %first, %last : !t
  %o = linalg.matmul ins(%both, %wo : !t, !t) outs(%z : !t) -> !t
  return %o : !t
}
func.func private @head(%q: !t, %k: !t) -> !t {
  %z = arith.constant dense<0.0> : !t
  %s = linalg.matmul ins(%q, %k : !t, !t) outs(%z : !t) -> !t
  %p = linalg.softmax dimension(1) ins(%s : !t) outs(%z : !t) -> !t
  %a = linalg.matmul ins(%p, %k : !t, !t) outs(%z : !t) -> !t
  return %a : !t
}
