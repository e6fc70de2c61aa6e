// RUN: diecast-opt %s --diecast-import \
// RUN:   "--diecast-apply-policy=text='{version: 1, rules: [{module: attn, compute: bf16}]}'" | FileCheck %s

// Products that the backward pass computes again keep their roles, so its scores stay in fp32 too.
// A gradient's product is in the unit although it reads only such repeats.

// CHECK:      diecast.mark %{{.*}} scores "attn.qkv" compute bf16
// CHECK:      diecast.mark %{{.*}} attention "attn.qkv" compute bf16
// CHECK:      diecast.use 1 weight %arg2 compute bf16 output bf16
// CHECK:      diecast.mark %{{.*}} scores "attn.qkv" compute bf16
// CHECK:      diecast.mark %{{.*}} attention "attn.qkv" compute bf16
!t = tensor<8x8xf32>
func.func @step(%x: !t, %dy: !t, %w: !t {diecast.param = "attn.qkv.weight"})
    -> (!t, !t {diecast.output = "input_grad.x"}) {
  %zero = arith.constant dense<0.0> : !t
  %q = linalg.matmul {diecast.scope = "attn.qkv"} ins(%x, %w : !t, !t) outs(%zero : !t) -> !t
  %s = linalg.matmul {diecast.scope = "attn"} ins(%q, %q : !t, !t) outs(%zero : !t) -> !t
  %p = linalg.softmax dimension(1) ins(%s : !t) outs(%zero : !t) -> !t
  %y = linalg.matmul {diecast.scope = "attn"} ins(%p, %q : !t, !t) outs(%zero : !t) -> !t

  %q2 = linalg.matmul {diecast.scope = "attn.qkv"} ins(%x, %w : !t, !t) outs(%zero : !t) -> !t
  %s2 = linalg.matmul {diecast.scope = "attn"} ins(%q2, %q2 : !t, !t) outs(%zero : !t) -> !t
  %p2 = linalg.softmax dimension(1) ins(%s2 : !t) outs(%zero : !t) -> !t
  %dx = linalg.matmul {diecast.scope = "attn"} ins(%p2, %dy : !t, !t) outs(%zero : !t) -> !t
  return %y, %dx : !t, !t
}
