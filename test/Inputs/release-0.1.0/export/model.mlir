// Exported from PyTorch by Diecast.
#functions0 = ["forward", "embedding"]
#functions1 = ["forward"]
#map0 = affine_map<(d0, d1) -> (d0)>
#map1 = affine_map<(d0, d1) -> (d0, d1)>
#map2 = affine_map<(d0, d1, d2) -> (d0, d2)>
#map3 = affine_map<(d0, d1, d2) -> (d1, d2)>
#map4 = affine_map<(d0, d1, d2) -> (d0, d1)>
#map5 = affine_map<(d0, d1) -> (d1)>
#map6 = affine_map<(d0, d1) -> ()>
#map7 = affine_map<() -> ()>
#loops0 = ["parallel", "parallel"]
#loops1 = ["reduction", "reduction"]
#loops2 = []
module attributes {diecast.modules = {
    "." = ["Net"],
    "embed" = ["Embedding"],
    "fc" = ["Linear"]}} {
  func.func @forward(
      %arg0: tensor<?xi64> {diecast.input = "ids"},
      %arg1: tensor<8x32xf32> {diecast.param = "embed.weight"},
      %arg2: tensor<32x32xf32> {diecast.param = "fc.weight"},
      %arg3: tensor<32xf32> {diecast.param = "fc.bias"})
      -> (tensor<f32> {diecast.output = "output0"},
          tensor<?x32xf32> {diecast.output = "output1"}) {
    %0 = arith.constant 0 : index
    %1 = tensor.dim %arg0, %0 : tensor<?xi64>
    %2 = tensor.empty(%1) : tensor<?x32xf32>
    %3 = linalg.generic {indexing_maps = [#map0, #map1], iterator_types = #loops0, diecast.scope = "embed", diecast.functions = #functions0} ins(%arg0 : tensor<?xi64>) outs(%2 : tensor<?x32xf32>) {
    ^bb0(%in0: i64, %out: f32):
      %v1 = linalg.index 1 : index
      %v2 = arith.index_cast %in0 : i64 to index
      %v3 = tensor.extract %arg1[%v2, %v1] : tensor<8x32xf32>
      linalg.yield %v3 : f32
    } -> tensor<?x32xf32>
    %4 = arith.constant 0.0 : f32
    %5 = linalg.fill {diecast.scope = "fc", diecast.functions = #functions1} ins(%4 : f32) outs(%2 : tensor<?x32xf32>) -> tensor<?x32xf32>
    %6 = linalg.matmul indexing_maps = [#map2, #map3, #map4] {diecast.scope = "fc", diecast.functions = #functions1} ins(%3, %arg2 : tensor<?x32xf32>, tensor<32x32xf32>) outs(%5 : tensor<?x32xf32>) -> tensor<?x32xf32>
    %7 = linalg.generic {indexing_maps = [#map1, #map5, #map1], iterator_types = #loops0, diecast.scope = "fc", diecast.functions = #functions1} ins(%6, %arg3 : tensor<?x32xf32>, tensor<32xf32>) outs(%2 : tensor<?x32xf32>) {
    ^bb0(%in0: f32, %in1: f32, %out: f32):
      %v0 = arith.addf %in0, %in1 : f32
      linalg.yield %v0 : f32
    } -> tensor<?x32xf32>
    %8 = linalg.generic {indexing_maps = [#map1, #map1], iterator_types = #loops0, diecast.scope = ".", diecast.functions = #functions1} ins(%7 : tensor<?x32xf32>) outs(%2 : tensor<?x32xf32>) {
    ^bb0(%in0: f32, %out: f32):
      %v0 = arith.constant 0.0 : f32
      %v1 = arith.maximumf %in0, %v0 : f32
      linalg.yield %v1 : f32
    } -> tensor<?x32xf32>
    %9 = linalg.generic {indexing_maps = [#map1, #map1, #map1], iterator_types = #loops0, diecast.scope = ".", diecast.functions = #functions1} ins(%8, %8 : tensor<?x32xf32>, tensor<?x32xf32>) outs(%2 : tensor<?x32xf32>) {
    ^bb0(%in0: f32, %in1: f32, %out: f32):
      %v0 = arith.mulf %in0, %in1 : f32
      linalg.yield %v0 : f32
    } -> tensor<?x32xf32>
    %10 = tensor.empty() : tensor<f32>
    %11 = linalg.fill {diecast.scope = ".", diecast.functions = #functions1} ins(%4 : f32) outs(%10 : tensor<f32>) -> tensor<f32>
    %12 = linalg.generic {indexing_maps = [#map1, #map6], iterator_types = #loops1, diecast.scope = ".", diecast.functions = #functions1} ins(%9 : tensor<?x32xf32>) outs(%11 : tensor<f32>) {
    ^bb0(%in0: f32, %out: f32):
      %v0 = arith.addf %out, %in0 : f32
      linalg.yield %v0 : f32
    } -> tensor<f32>
    %13 = arith.constant 32 : index
    %14 = arith.muli %13, %1 : index
    %15 = linalg.generic {indexing_maps = [#map7, #map7], iterator_types = #loops2, diecast.scope = ".", diecast.functions = #functions1} ins(%12 : tensor<f32>) outs(%10 : tensor<f32>) {
    ^bb0(%in0: f32, %out: f32):
      %v0 = arith.index_cast %14 : index to i64
      %v1 = arith.sitofp %v0 : i64 to f32
      %v2 = arith.divf %in0, %v1 : f32
      linalg.yield %v2 : f32
    } -> tensor<f32>
    return %15, %8 : tensor<f32>, tensor<?x32xf32>
  }
}
