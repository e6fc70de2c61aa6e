// One Linear with a bias, as torch.nn.Linear stores it.
func.func @forward(%x: tensor<?x4xf32> {diecast.input = "x"},
                   %w: tensor<6x4xf32> {diecast.param = "fc.weight"},
                   %b: tensor<6xf32> {diecast.param = "fc.bias"})
    -> tensor<?x6xf32> {
  %c0 = arith.constant 0 : index
  %zero = arith.constant 0.0 : f32
  %rows = tensor.dim %x, %c0 : tensor<?x4xf32>
  %et = tensor.empty() : tensor<4x6xf32>
  %wt = linalg.transpose ins(%w : tensor<6x4xf32>) outs(%et : tensor<4x6xf32>) permutation = [1, 0]
  %e = tensor.empty(%rows) : tensor<?x6xf32>
  %z = linalg.fill ins(%zero : f32) outs(%e : tensor<?x6xf32>) -> tensor<?x6xf32>
  %m = linalg.matmul ins(%x, %wt : tensor<?x4xf32>, tensor<4x6xf32>) outs(%z : tensor<?x6xf32>) -> tensor<?x6xf32>
  %bb = linalg.broadcast ins(%b : tensor<6xf32>) outs(%e : tensor<?x6xf32>) dimensions = [0]
  %y = arith.addf %m, %bb : tensor<?x6xf32>
  %r = math.tanh %y : tensor<?x6xf32>
  return %r : tensor<?x6xf32>
}
