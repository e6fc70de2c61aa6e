// One head of attention with no class names or scopes, and a Linear after it.
!t = tensor<4x4xf32>
func.func @forward(%x: !t, %wq: !t {diecast.param = "mix.q.weight"},
                   %wk: !t {diecast.param = "mix.k.weight"},
                   %wv: !t {diecast.param = "mix.v.weight"},
                   %wo: !t {diecast.param = "mix.o.weight"},
                   %wh: !t {diecast.param = "head.weight"}) -> !t {
  %z = arith.constant dense<0.0> : !t
  %q = linalg.matmul ins(%x, %wq : !t, !t) outs(%z : !t) -> !t
  %k = linalg.matmul ins(%x, %wk : !t, !t) outs(%z : !t) -> !t
  %v = linalg.matmul ins(%x, %wv : !t, !t) outs(%z : !t) -> !t
  %kt = linalg.transpose ins(%k : !t) outs(%z : !t) permutation = [1, 0]
  %s = linalg.matmul ins(%q, %kt : !t, !t) outs(%z : !t) -> !t
  %p = linalg.softmax dimension(1) ins(%s : !t) outs(%z : !t) -> !t
  %a = linalg.matmul ins(%p, %v : !t, !t) outs(%z : !t) -> !t
  %o = linalg.matmul ins(%a, %wo : !t, !t) outs(%z : !t) -> !t
  %h = linalg.matmul ins(%o, %wh : !t, !t) outs(%z : !t) -> !t
  return %h : !t
}
