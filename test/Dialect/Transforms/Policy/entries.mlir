// DEFINE: %{rules} = {module: attn.q, compute: bf16, storage: fp16}, {module: norm, storage: bf16}
// DEFINE: %{apply} = "--diecast-apply-policy=text='{version: 1, rules: [%{rules}]}'"

// The policy sees one model. So a rule may match in only one entry, their
// attention is one unit, and a warning is given once.

// RUN: diecast-opt %s --diecast-import=entry=prefill,decode \
// RUN:   "--diecast-apply-policy=text='{version: 1, rules: [%{rules}, {module: head, compute: fp16}]}'" \
// RUN:   2> %t | FileCheck %s --check-prefix=JOINT --implicit-check-not=attention0
// RUN: FileCheck %s --check-prefix=WARNING --implicit-check-not=warning: < %t
// WARNING: warning: {{.*}} [narrowed-norm]
// JOINT-LABEL: func.func @prefill
// JOINT: scores "attn" compute bf16
// JOINT-LABEL: func.func @decode
// JOINT: scores "attn" compute bf16
// JOINT: diecast.use {{.*}} compute f16 output f16 {module = "head"

// An entry that comes later shares the parameters, if its policy agrees.

// RUN: diecast-opt %s --diecast-import=entry=prefill %{apply} --diecast-import=entry=decode %{apply} \
// RUN:   2> %t | FileCheck %s --check-prefix=LATER
// RUN: FileCheck %s --check-prefix=WARNING --implicit-check-not=warning: < %t
// LATER: diecast.units = [{{{[^}]*}} path = "norm"}, {{{[^}]*}} path = "attn"}, {{{[^}]*}} path = "head"}]
// LATER-COUNT-2: scores "attn" compute bf16

// RUN: not diecast-opt %s --diecast-import=entry=prefill %{apply} --diecast-import=entry=decode \
// RUN:   "--diecast-apply-policy=text='{version: 1, rules: [%{rules}, {module: attn.q, storage: bf16}]}'" \
// RUN:   2>&1 | FileCheck %s --check-prefix=OTHER
// OTHER: error: this policy gives 'attn.q.weight' 'storage: bf16', but an entry function that shares it already has 'storage: fp16'

!t = tensor<4x4xf32>

func.func private @block(%x: !t, %g: !t, %wq: !t, %wo: !t) -> !t {
  %z = arith.constant dense<0.0> : !t
  %n = arith.mulf %x, %g : !t
  %q = linalg.matmul ins(%n, %wq : !t, !t) outs(%z : !t) -> !t
  %s = linalg.matmul ins(%q, %x : !t, !t) outs(%z : !t) -> !t
  %p = linalg.softmax dimension(1) ins(%s : !t) outs(%z : !t) -> !t
  %a = linalg.matmul ins(%p, %x : !t, !t) outs(%z : !t) -> !t
  %o = linalg.matmul ins(%a, %wo : !t, !t) outs(%z : !t) -> !t
  return %o : !t
}

func.func @prefill(%x: !t, %g: !t {diecast.param = "norm.weight"}, %wq: !t {diecast.param = "attn.q.weight"},
                   %wo: !t {diecast.param = "attn.o.weight"}) -> !t {
  %y = call @block(%x, %g, %wq, %wo) : (!t, !t, !t, !t) -> !t
  return %y : !t
}

func.func @decode(%x: !t, %g: !t {diecast.param = "norm.weight"}, %wq: !t {diecast.param = "attn.q.weight"},
                  %wo: !t {diecast.param = "attn.o.weight"}, %head: !t {diecast.param = "head.weight"}) -> !t {
  %h = call @block(%x, %g, %wq, %wo) : (!t, !t, !t, !t) -> !t
  %y = linalg.matmul ins(%h, %head : !t, !t) outs(%x : !t) -> !t
  return %y : !t
}
