// Three layers with their backward pass, given the gradient of the result. The
// second also has a scale for each feature.

!x = tensor<32x64xf32>
!w = tensor<64x64xf32>
!s = tensor<64xf32>
#linear = [affine_map<(m, n, k) -> (m, k)>, affine_map<(m, n, k) -> (n, k)>, affine_map<(m, n, k) -> (m, n)>]
#outer = [affine_map<(m, n, k) -> (k, m)>, affine_map<(m, n, k) -> (k, n)>, affine_map<(m, n, k) -> (m, n)>]

func.func @step(%x: !x {diecast.input = "x"}, %dy: !x {diecast.input = "dy"},
                %a: !w {diecast.param = "layers.0.fc.weight"},
                %b: !w {diecast.param = "layers.1.fc.weight"},
                %s: !s {diecast.param = "layers.1.norm.weight"},
                %c: !w {diecast.param = "layers.2.fc.weight"})
    -> (!x, !w {diecast.grad = "layers.0.fc.weight"}, !w {diecast.grad = "layers.1.fc.weight"},
        !s {diecast.grad = "layers.1.norm.weight"}, !w {diecast.grad = "layers.2.fc.weight"}) {
  %zx = arith.constant dense<0.0> : !x
  %zw = arith.constant dense<0.0> : !w
  %zs = arith.constant dense<0.0> : !s
  %h0 = linalg.matmul indexing_maps = #linear ins(%x, %a : !x, !w) outs(%zx : !x) -> !x
  %h1 = linalg.matmul indexing_maps = #linear ins(%h0, %b : !x, !w) outs(%zx : !x) -> !x
  %rows = linalg.broadcast ins(%s : !s) outs(%zx : !x) dimensions = [0]
  %h2 = arith.mulf %h1, %rows : !x
  %y = linalg.matmul indexing_maps = #linear ins(%h2, %c : !x, !w) outs(%zx : !x) -> !x

  %dc = linalg.matmul indexing_maps = #outer ins(%dy, %h2 : !x, !x) outs(%zw : !w) -> !w
  %d2 = linalg.matmul ins(%dy, %c : !x, !w) outs(%zx : !x) -> !x
  %products = arith.mulf %d2, %h1 : !x
  %ds = linalg.reduce { arith.addf } ins(%products : !x) outs(%zs : !s) dimensions = [0]
  %d1 = arith.mulf %d2, %rows : !x
  // As autograd spells it: the transpose of x' dy.
  %flipped = linalg.matmul indexing_maps = #outer ins(%h0, %d1 : !x, !x) outs(%zw : !w) -> !w
  %db = linalg.transpose ins(%flipped : !w) outs(%zw : !w) permutation = [1, 0]
  %d0 = linalg.matmul ins(%d1, %b : !x, !w) outs(%zx : !x) -> !x
  %da = linalg.matmul indexing_maps = #outer ins(%d0, %x : !x, !x) outs(%zw : !w) -> !w
  return %y, %da, %db, %ds, %dc : !x, !w, !w, !s, !w
}
