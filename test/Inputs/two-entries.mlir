// Two entry functions that share a weight, and a function that is not Diecast's.
!w = tensor<32x32xf32>
func.func @prefill(%x: tensor<8x32xf32>, %w: !w {diecast.param = "w"}) -> tensor<8x32xf32> {
  %zero = arith.constant dense<0.0> : tensor<8x32xf32>
  %y = linalg.matmul ins(%x, %w : tensor<8x32xf32>, !w) outs(%zero : tensor<8x32xf32>) -> tensor<8x32xf32>
  %r = math.tanh %y : tensor<8x32xf32>
  return %r : tensor<8x32xf32>
}

func.func @decode(%x: tensor<1x32xf32>, %w: !w {diecast.param = "w"},
                  %head: !w {diecast.param = "head"}) -> tensor<1x32xf32> {
  %zero = arith.constant dense<0.0> : tensor<1x32xf32>
  %h = linalg.matmul ins(%x, %w : tensor<1x32xf32>, !w) outs(%zero : tensor<1x32xf32>) -> tensor<1x32xf32>
  %y = linalg.matmul ins(%h, %head : tensor<1x32xf32>, !w) outs(%zero : tensor<1x32xf32>) -> tensor<1x32xf32>
  %r = math.exp %y : tensor<1x32xf32>
  return %r : tensor<1x32xf32>
}

func.func @host(%x: tensor<4xf32>) -> tensor<4xbf16> {
  %unused = arith.addf %x, %x : tensor<4xf32>
  %a = tosa.abs %x : (tensor<4xf32>) -> tensor<4xf32>
  %r = arith.truncf %a : tensor<4xf32> to tensor<4xbf16>
  return %r : tensor<4xbf16>
}

ml_program.global private mutable @counter(dense<0> : tensor<i32>) : tensor<i32>
