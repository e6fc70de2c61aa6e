// An embedding that is also the head.
func.func @forward(%ids: tensor<3xi64>,
                   %w: tensor<10x4xf32> {diecast.param = "embed.weight", diecast.aliases = ["head.weight"]})
    -> tensor<3x10xf32> {
  %e = tensor.empty() : tensor<3x4xf32>
  %x = linalg.generic {indexing_maps = [affine_map<(i, j) -> (i)>, affine_map<(i, j) -> (i, j)>],
                       iterator_types = ["parallel", "parallel"], diecast.scope = "embed"}
      ins(%ids : tensor<3xi64>) outs(%e : tensor<3x4xf32>) {
  ^bb0(%id: i64, %out: f32):
    %row = arith.index_cast %id : i64 to index
    %column = linalg.index 1 : index
    %v = tensor.extract %w[%row, %column] : tensor<10x4xf32>
    linalg.yield %v : f32
  } -> tensor<3x4xf32>
  %et = tensor.empty() : tensor<4x10xf32>
  %wt = linalg.transpose ins(%w : tensor<10x4xf32>) outs(%et : tensor<4x10xf32>) permutation = [1, 0]
  %z = arith.constant dense<0.0> : tensor<3x10xf32>
  %y = linalg.matmul {diecast.scope = "head"} ins(%x, %wt : tensor<3x4xf32>, tensor<4x10xf32>) outs(%z : tensor<3x10xf32>) -> tensor<3x10xf32>
  return %y : tensor<3x10xf32>
}
