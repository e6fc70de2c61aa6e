// Prints [[49, 98], [392, 392]].
func.func @main() {
  %x = arith.constant dense<[[1.0, 0.0], [1.0, 1.0]]> : tensor<2x2xf32>
  %up = arith.constant dense<[[7.0, 0.0], [7.0, 14.0]]> : tensor<2x2xf32>
  %down = arith.constant dense<[[1.0, 2.0], [1.0, 0.0]]> : tensor<2x2xf32>
  %zero = arith.constant dense<0.0> : tensor<2x2xf32>
  %h = linalg.matmul ins(%x, %up : tensor<2x2xf32>, tensor<2x2xf32>)
                     outs(%zero : tensor<2x2xf32>) -> tensor<2x2xf32>
  %s = "toy.square"(%h) : (tensor<2x2xf32>) -> tensor<2x2xf32>
  %y = linalg.matmul ins(%s, %down : tensor<2x2xf32>, tensor<2x2xf32>)
                     outs(%zero : tensor<2x2xf32>) -> tensor<2x2xf32>
  %any = tensor.cast %y : tensor<2x2xf32> to tensor<*xf32>
  call @printMemrefF32(%any) : (tensor<*xf32>) -> ()
  return
}
func.func private @printMemrefF32(tensor<*xf32>)
