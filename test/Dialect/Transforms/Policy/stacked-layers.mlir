// DEFINE: %{apply} = "--diecast-apply-policy=text='{version: 1, rules: [{kind: weight, storage: fp16}]}'"
// RUN: diecast-opt %s --diecast-import=entry=prefill,decode %{apply} 2>&1 | FileCheck %s --implicit-check-not=warning

// Layers that share their stacked weights are not tied. Each has an attention unit of its own, which
// the entry functions share.

// CHECK-LABEL: func.func @prefill
// CHECK: scores "layers.attn[0]"
// CHECK: scores "layers.attn[1]"
// CHECK-LABEL: func.func @decode
// CHECK: scores "layers.attn[0]"
// CHECK: scores "layers.attn[1]"
!t = tensor<4x4xf32>
!w = tensor<2x4x4xf32>
func.func @prefill(%x: !t, %wq: !w {diecast.param = "layers.attn.q.kernel"}, %wo: !w {diecast.param = "layers.attn.o.kernel"}) -> !t {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  %z = arith.constant dense<0.0> : !t
  %y = scf.for %i = %c0 to %c2 step %c1 iter_args(%h = %x) -> !t {
    %in = tensor.extract_slice %wq[%i, 0, 0] [1, 4, 4] [1, 1, 1] : !w to !t
    %out = tensor.extract_slice %wo[%i, 0, 0] [1, 4, 4] [1, 1, 1] : !w to !t
    %q = linalg.matmul ins(%h, %in : !t, !t) outs(%z : !t) -> !t
    %s = linalg.matmul ins(%q, %q : !t, !t) outs(%z : !t) -> !t
    %p = linalg.softmax dimension(1) ins(%s : !t) outs(%z : !t) -> !t
    %a = linalg.matmul ins(%p, %q : !t, !t) outs(%z : !t) -> !t
    %next = linalg.matmul ins(%a, %out : !t, !t) outs(%z : !t) -> !t
    scf.yield %next : !t
  }
  return %y : !t
}
func.func @decode(%x: !t, %wq: !w {diecast.param = "layers.attn.q.kernel"}, %wo: !w {diecast.param = "layers.attn.o.kernel"}) -> !t {
  %y = call @prefill(%x, %wq, %wo) : (!t, !w, !w) -> !t
  return %y : !t
}
