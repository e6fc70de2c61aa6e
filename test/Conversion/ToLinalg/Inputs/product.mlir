// One weight, laid out [in, out], that is larger than a block along `in`.
func.func @forward(%x: tensor<2x160xf32>, %w: tensor<160x6xf32> {diecast.param = "w"})
    -> tensor<2x6xf32> {
  %zero = arith.constant dense<0.0> : tensor<2x6xf32>
  %y = linalg.matmul ins(%x, %w : tensor<2x160xf32>, tensor<160x6xf32>)
      outs(%zero : tensor<2x6xf32>) -> tensor<2x6xf32>
  return %y : tensor<2x6xf32>
}
