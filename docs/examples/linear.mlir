// A Linear layer as torch.nn.Linear stores it, followed by tanh.
func.func @forward(%x: tensor<8x32xf32>,
                   %w: tensor<64x32xf32> {diecast.param = "fc.weight"}) -> tensor<8x64xf32> {
  %room = tensor.empty() : tensor<32x64xf32>
  %wt = linalg.transpose ins(%w : tensor<64x32xf32>) outs(%room : tensor<32x64xf32>) permutation = [1, 0]
  %zeros = arith.constant dense<0.0> : tensor<8x64xf32>
  %y = linalg.matmul ins(%x, %wt : tensor<8x32xf32>, tensor<32x64xf32>)
      outs(%zeros : tensor<8x64xf32>) -> tensor<8x64xf32>
  %r = math.tanh %y : tensor<8x64xf32>
  return %r : tensor<8x64xf32>
}
