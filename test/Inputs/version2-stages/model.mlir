// A training step of a norm and an attention, with every kind of decision.
!t = tensor<32x32xbf16>
!v = tensor<32xbf16>
#nt = [affine_map<(m, n, k) -> (m, k)>, affine_map<(m, n, k) -> (n, k)>, affine_map<(m, n, k) -> (m, n)>]
#tn = [affine_map<(m, n, k) -> (k, m)>, affine_map<(m, n, k) -> (k, n)>, affine_map<(m, n, k) -> (m, n)>]

func.func @step(%x: !t, %dy: !t, %angles: tensor<32x32xf32>,
                %scale: !v {diecast.param = "norm.weight"},
                %wq: !t {diecast.param = "attn.q.weight"}, %bq: !v {diecast.param = "attn.q.bias"},
                %wo: !t {diecast.param = "attn.o.weight"})
    -> (!t, tensor<32x32xf16>, !t {diecast.grad = "attn.q.weight"}, !t {diecast.grad = "attn.o.weight"}) {
  %z = arith.constant dense<0.0> : !t
  %z32 = arith.constant dense<0.0> : tensor<32x32xf32>
  %r0 = arith.mulf %x, %x {diecast.functions = ["rotate"]} : !t
  %r1 = arith.addf %r0, %x {diecast.functions = ["rotate"]} : !t
  %r2 = math.sin %r1 : !t
  %scales = linalg.broadcast ins(%scale : !v) outs(%z : !t) dimensions = [0]
  %n0 = arith.mulf %r2, %scales {diecast.scope = "norm"} : !t
  %n = math.tanh %n0 {diecast.scope = "norm"} : !t

  %q0 = linalg.matmul indexing_maps = #nt {diecast.scope = "attn.q"} ins(%n, %wq : !t, !t) outs(%z : !t) -> !t
  %biases = linalg.broadcast ins(%bq : !v) outs(%z : !t) dimensions = [0]
  %q1 = arith.addf %q0, %biases {diecast.scope = "attn.q"} : !t
  // No rule governs this product, so it stays in fp32.
  %turns = linalg.matmul ins(%angles, %angles : tensor<32x32xf32>, tensor<32x32xf32>) outs(%z32 : tensor<32x32xf32>) -> tensor<32x32xf32>
  %narrow = arith.truncf %turns : tensor<32x32xf32> to !t
  %q = arith.mulf %q1, %narrow {diecast.scope = "attn"} : !t
  %s0 = linalg.matmul indexing_maps = #nt {diecast.scope = "attn"} ins(%q, %x : !t, !t) outs(%z : !t) -> !t
  %s = arith.subf %s0, %x {diecast.scope = "attn"} : !t
  %p = linalg.softmax {diecast.scope = "attn"} dimension(1) ins(%s : !t) outs(%z : !t) -> !t
  %a = linalg.matmul {diecast.scope = "attn"} ins(%p, %x : !t, !t) outs(%z : !t) -> !t
  %o = linalg.matmul indexing_maps = #nt {diecast.scope = "attn.o"} ins(%a, %wo : !t, !t) outs(%z : !t) -> !t
  %y = math.cos %o : !t
  %e = math.erf %o : !t
  %wide = arith.extf %e : !t to tensor<32x32xf32>
  %half = arith.truncf %wide : tensor<32x32xf32> to tensor<32x32xf16>

  %dwo = linalg.matmul indexing_maps = #tn {diecast.scope = "attn.o"} ins(%dy, %a : !t, !t) outs(%z : !t) -> !t
  %da = linalg.matmul {diecast.scope = "attn.o"} ins(%dy, %wo : !t, !t) outs(%z : !t) -> !t
  %dp = linalg.matmul indexing_maps = #nt {diecast.scope = "attn"} ins(%da, %x : !t, !t) outs(%z : !t) -> !t
  %ds = arith.mulf %dp, %p {diecast.scope = "attn"} : !t
  %dq = linalg.matmul {diecast.scope = "attn"} ins(%ds, %x : !t, !t) outs(%z : !t) -> !t
  %dwq = linalg.matmul indexing_maps = #tn {diecast.scope = "attn.q"} ins(%dq, %n : !t, !t) outs(%z : !t) -> !t
  return %y, %half, %dwq, %dwo : !t, tensor<32x32xf16>, !t, !t
}
