// Exported from PyTorch by Diecast.
#functions0 = ["forward"]
#functions1 = ["forward", "embedding"]
#functions2 = ["forward", "rms_norm"]
#functions3 = ["forward", "apply_rotary"]
#functions4 = ["forward", "silu"]
#map0 = affine_map<(d0) -> (d0)>
#map1 = affine_map<(d0, d1) -> (d0)>
#map2 = affine_map<(d0, d1) -> (d1)>
#map3 = affine_map<(d0, d1) -> (d0, d1)>
#map4 = affine_map<(d0, d1, d2) -> (d0, d1)>
#map5 = affine_map<(d0, d1, d2) -> (d0, d1, d2)>
#map6 = affine_map<(d0, d1, d2) -> (d2)>
#map7 = affine_map<(d0, d1, d2) -> (d0, d2)>
#map8 = affine_map<(d0, d1, d2) -> (d1, d2)>
#map9 = affine_map<(d0, d1, d2, d3) -> (d0, d2, d1, d3)>
#map10 = affine_map<(d0, d1, d2, d3) -> (d2, d3)>
#map11 = affine_map<(d0, d1, d2, d3) -> (d0, d1, d2, d3)>
#map12 = affine_map<(d0, d1, d2, d3, d4) -> (d0, d1, d2, d4)>
#map13 = affine_map<(d0, d1, d2, d3, d4) -> (d0, d1, d3, d4)>
#map14 = affine_map<(d0, d1, d2, d3, d4) -> (d0, d1, d2, d3)>
#map15 = affine_map<(d0, d1, d2, d3) -> (d0, d1, d2)>
#map16 = affine_map<(d0, d1, d2, d3, d4) -> (d0, d4, d1, d3)>
#loops0 = ["parallel"]
#loops1 = ["parallel", "parallel"]
#loops2 = ["parallel", "parallel", "parallel"]
#loops3 = ["parallel", "parallel", "reduction"]
#loops4 = ["parallel", "parallel", "parallel", "parallel"]
#loops5 = ["parallel", "parallel", "parallel", "reduction"]
module attributes {diecast.modules = {
    "." = ["Transformer"],
    "embed" = ["Embedding"],
    "layers" = ["ModuleList"],
    "layers.0" = ["Layer"],
    "layers.0.attn_norm" = ["RMSNorm"],
    "layers.0.attn" = ["Attention"],
    "layers.0.attn.q_proj" = ["Linear"],
    "layers.0.attn.k_proj" = ["Linear"],
    "layers.0.attn.v_proj" = ["Linear"],
    "layers.0.attn.o_proj" = ["Linear"],
    "layers.0.mlp_norm" = ["RMSNorm"],
    "layers.0.mlp" = ["MLP"],
    "layers.0.mlp.gate_proj" = ["Linear"],
    "layers.0.mlp.up_proj" = ["Linear"],
    "layers.0.mlp.down_proj" = ["Linear"],
    "layers.1" = ["Layer"],
    "layers.1.attn_norm" = ["RMSNorm"],
    "layers.1.attn" = ["Attention"],
    "layers.1.attn.q_proj" = ["Linear"],
    "layers.1.attn.k_proj" = ["Linear"],
    "layers.1.attn.v_proj" = ["Linear"],
    "layers.1.attn.o_proj" = ["Linear"],
    "layers.1.mlp_norm" = ["RMSNorm"],
    "layers.1.mlp" = ["MLP"],
    "layers.1.mlp.gate_proj" = ["Linear"],
    "layers.1.mlp.up_proj" = ["Linear"],
    "layers.1.mlp.down_proj" = ["Linear"],
    "norm" = ["RMSNorm"],
    "lm_head" = ["Linear"]},
    diecast.other_types = {"input_ids" = ["int8", "uint8", "int16", "uint16", "int32", "uint32", "uint64"]}} {
  func.func @forward(
      %arg0: tensor<?x?xi64> {diecast.input = "input_ids"},
      %arg1: tensor<4096x1024xf32> {diecast.param = "embed.weight"},
      %arg2: tensor<1024xf32> {diecast.param = "layers.0.attn_norm.weight"},
      %arg3: tensor<1024x1024xf32> {diecast.param = "layers.0.attn.q_proj.weight"},
      %arg4: tensor<1024x1024xf32> {diecast.param = "layers.0.attn.k_proj.weight"},
      %arg5: tensor<1024x1024xf32> {diecast.param = "layers.0.attn.v_proj.weight"},
      %arg6: tensor<1024x1024xf32> {diecast.param = "layers.0.attn.o_proj.weight"},
      %arg7: tensor<1024xf32> {diecast.param = "layers.0.mlp_norm.weight"},
      %arg8: tensor<2816x1024xf32> {diecast.param = "layers.0.mlp.gate_proj.weight"},
      %arg9: tensor<2816x1024xf32> {diecast.param = "layers.0.mlp.up_proj.weight"},
      %arg10: tensor<1024x2816xf32> {diecast.param = "layers.0.mlp.down_proj.weight"},
      %arg11: tensor<1024xf32> {diecast.param = "layers.1.attn_norm.weight"},
      %arg12: tensor<1024x1024xf32> {diecast.param = "layers.1.attn.q_proj.weight"},
      %arg13: tensor<1024x1024xf32> {diecast.param = "layers.1.attn.k_proj.weight"},
      %arg14: tensor<1024x1024xf32> {diecast.param = "layers.1.attn.v_proj.weight"},
      %arg15: tensor<1024x1024xf32> {diecast.param = "layers.1.attn.o_proj.weight"},
      %arg16: tensor<1024xf32> {diecast.param = "layers.1.mlp_norm.weight"},
      %arg17: tensor<2816x1024xf32> {diecast.param = "layers.1.mlp.gate_proj.weight"},
      %arg18: tensor<2816x1024xf32> {diecast.param = "layers.1.mlp.up_proj.weight"},
      %arg19: tensor<1024x2816xf32> {diecast.param = "layers.1.mlp.down_proj.weight"},
      %arg20: tensor<1024xf32> {diecast.param = "norm.weight"},
      %arg21: tensor<4096x1024xf32> {diecast.param = "lm_head.weight"})
      -> (tensor<?x?x4096xf32> {diecast.output = "output0"}) {
    %0 = arith.constant 0 : index
    %1 = tensor.dim %arg0, %0 : tensor<?x?xi64>
    %2 = arith.constant 1 : index
    %3 = tensor.dim %arg0, %2 : tensor<?x?xi64>
    %4 = tensor.empty() : tensor<64xi64>
    %5 = linalg.generic {indexing_maps = [#map0], iterator_types = #loops0, diecast.scope = ".", diecast.functions = #functions0} outs(%4 : tensor<64xi64>) {
    ^bb0(%out: i64):
      %v0 = linalg.index 0 : index
      %v1 = arith.index_cast %v0 : index to i64
      linalg.yield %v1 : i64
    } -> tensor<64xi64>
    %6 = linalg.generic {indexing_maps = [#map0, #map0], iterator_types = #loops0, diecast.scope = ".", diecast.functions = #functions0} ins(%5 : tensor<64xi64>) outs(%4 : tensor<64xi64>) {
    ^bb0(%in0: i64, %out: i64):
      %v0 = arith.constant 32 : i64
      %v1 = arith.constant -1 : i64
      %v2 = arith.cmpi ne, %v0, %v1 : i64
      %v3 = arith.constant 1 : i64
      %v4 = arith.select %v2, %v0, %v3 : i64
      %v5 = arith.remsi %in0, %v4 : i64
      %v6 = arith.constant 0 : i64
      %v7 = arith.cmpi ne, %v5, %v6 : i64
      %v8 = arith.cmpi slt, %v5, %v6 : i64
      %v9 = arith.cmpi slt, %v4, %v6 : i64
      %v10 = arith.xori %v8, %v9 : i1
      %v11 = arith.andi %v7, %v10 : i1
      %v12 = arith.addi %v5, %v4 : i64
      %v13 = arith.select %v11, %v12, %v5 : i64
      linalg.yield %v13 : i64
    } -> tensor<64xi64>
    %7 = tensor.empty() : tensor<64xf32>
    %8 = linalg.generic {indexing_maps = [#map0, #map0], iterator_types = #loops0, diecast.scope = ".", diecast.functions = #functions0} ins(%6 : tensor<64xi64>) outs(%7 : tensor<64xf32>) {
    ^bb0(%in0: i64, %out: f32):
      %v0 = arith.sitofp %in0 : i64 to f32
      %v1 = arith.constant -0.03125 : f32
      %v2 = arith.mulf %v0, %v1 : f32
      linalg.yield %v2 : f32
    } -> tensor<64xf32>
    %9 = linalg.generic {indexing_maps = [#map0, #map0], iterator_types = #loops0, diecast.scope = ".", diecast.functions = #functions0} ins(%8 : tensor<64xf32>) outs(%7 : tensor<64xf32>) {
    ^bb0(%in0: f32, %out: f32):
      %v0 = arith.constant 10000.0 : f32
      %v1 = math.powf %v0, %in0 : f32
      linalg.yield %v1 : f32
    } -> tensor<64xf32>
    %10 = tensor.empty(%3) : tensor<?xi64>
    %11 = linalg.generic {indexing_maps = [#map0], iterator_types = #loops0, diecast.scope = ".", diecast.functions = #functions0} outs(%10 : tensor<?xi64>) {
    ^bb0(%out: i64):
      %v0 = linalg.index 0 : index
      %v1 = arith.index_cast %v0 : index to i64
      linalg.yield %v1 : i64
    } -> tensor<?xi64>
    %12 = tensor.empty(%3) : tensor<?x64xf32>
    %13 = linalg.generic {indexing_maps = [#map1, #map2, #map3], iterator_types = #loops1, diecast.scope = ".", diecast.functions = #functions0} ins(%11, %9 : tensor<?xi64>, tensor<64xf32>) outs(%12 : tensor<?x64xf32>) {
    ^bb0(%in0: i64, %in1: f32, %out: f32):
      %v0 = arith.sitofp %in0 : i64 to f32
      %v1 = arith.mulf %v0, %in1 : f32
      linalg.yield %v1 : f32
    } -> tensor<?x64xf32>
    %14 = linalg.generic {indexing_maps = [#map3, #map3], iterator_types = #loops1, diecast.scope = ".", diecast.functions = #functions0} ins(%13 : tensor<?x64xf32>) outs(%12 : tensor<?x64xf32>) {
    ^bb0(%in0: f32, %out: f32):
      %v0 = math.cos %in0 : f32
      linalg.yield %v0 : f32
    } -> tensor<?x64xf32>
    %15 = linalg.generic {indexing_maps = [#map3, #map3], iterator_types = #loops1, diecast.scope = ".", diecast.functions = #functions0} ins(%13 : tensor<?x64xf32>) outs(%12 : tensor<?x64xf32>) {
    ^bb0(%in0: f32, %out: f32):
      %v0 = math.sin %in0 : f32
      linalg.yield %v0 : f32
    } -> tensor<?x64xf32>
    %16 = tensor.empty(%1, %3) : tensor<?x?x1024xf32>
    %17 = linalg.generic {indexing_maps = [#map4, #map5], iterator_types = #loops2, diecast.scope = "embed", diecast.functions = #functions1} ins(%arg0 : tensor<?x?xi64>) outs(%16 : tensor<?x?x1024xf32>) {
    ^bb0(%in0: i64, %out: f32):
      %v2 = linalg.index 2 : index
      %v3 = arith.index_cast %in0 : i64 to index
      %v4 = tensor.extract %arg1[%v3, %v2] : tensor<4096x1024xf32>
      linalg.yield %v4 : f32
    } -> tensor<?x?x1024xf32>
    %18 = arith.constant 0.0 : f32
    %19 = tensor.empty(%1, %3) : tensor<?x?xf32>
    %20 = linalg.fill {diecast.scope = "layers.0.attn_norm", diecast.functions = #functions2} ins(%18 : f32) outs(%19 : tensor<?x?xf32>) -> tensor<?x?xf32>
    %21 = linalg.generic {indexing_maps = [#map5, #map4], iterator_types = #loops3, diecast.scope = "layers.0.attn_norm", diecast.functions = #functions2} ins(%17 : tensor<?x?x1024xf32>) outs(%20 : tensor<?x?xf32>) {
    ^bb0(%in0: f32, %out: f32):
      %v0 = arith.mulf %in0, %in0 : f32
      %v1 = arith.addf %out, %v0 : f32
      linalg.yield %v1 : f32
    } -> tensor<?x?xf32>
    %22 = linalg.generic {indexing_maps = [#map3, #map3], iterator_types = #loops1, diecast.scope = "layers.0.attn_norm", diecast.functions = #functions2} ins(%21 : tensor<?x?xf32>) outs(%19 : tensor<?x?xf32>) {
    ^bb0(%in0: f32, %out: f32):
      %v0 = arith.constant 1024.0 : f32
      %v1 = arith.divf %in0, %v0 : f32
      linalg.yield %v1 : f32
    } -> tensor<?x?xf32>
    %23 = linalg.generic {indexing_maps = [#map3, #map3], iterator_types = #loops1, diecast.scope = "layers.0.attn_norm", diecast.functions = #functions2} ins(%22 : tensor<?x?xf32>) outs(%19 : tensor<?x?xf32>) {
    ^bb0(%in0: f32, %out: f32):
      %v0 = arith.constant 9.99999975e-06 : f32
      %v1 = arith.addf %in0, %v0 : f32
      %v2 = math.rsqrt %v1 : f32
      linalg.yield %v2 : f32
    } -> tensor<?x?xf32>
    %24 = linalg.generic {indexing_maps = [#map5, #map4, #map6, #map5], iterator_types = #loops2, diecast.scope = "layers.0.attn_norm", diecast.functions = #functions2} ins(%17, %23, %arg2 : tensor<?x?x1024xf32>, tensor<?x?xf32>, tensor<1024xf32>) outs(%16 : tensor<?x?x1024xf32>) {
    ^bb0(%in0: f32, %in1: f32, %in2: f32, %out: f32):
      %v0 = arith.mulf %in0, %in1 : f32
      %v1 = arith.mulf %v0, %in2 : f32
      linalg.yield %v1 : f32
    } -> tensor<?x?x1024xf32>
    %25 = tensor.collapse_shape %24 [[0, 1], [2]] : tensor<?x?x1024xf32> into tensor<?x1024xf32>
    %26 = arith.muli %3, %1 : index
    %27 = tensor.empty(%26) : tensor<?x1024xf32>
    %28 = linalg.fill {diecast.scope = "layers.0.attn.q_proj", diecast.functions = #functions0} ins(%18 : f32) outs(%27 : tensor<?x1024xf32>) -> tensor<?x1024xf32>
    %29 = linalg.matmul indexing_maps = [#map7, #map8, #map4] {diecast.scope = "layers.0.attn.q_proj", diecast.functions = #functions0} ins(%25, %arg3 : tensor<?x1024xf32>, tensor<1024x1024xf32>) outs(%28 : tensor<?x1024xf32>) -> tensor<?x1024xf32>
    %30 = tensor.expand_shape %29 [[0, 1], [2]] output_shape [%1, %3, 1024] : tensor<?x1024xf32> into tensor<?x?x1024xf32>
    %31 = tensor.expand_shape %30 [[0], [1], [2, 3]] output_shape [%1, %3, 16, 64] : tensor<?x?x1024xf32> into tensor<?x?x16x64xf32>
    %32 = linalg.fill {diecast.scope = "layers.0.attn.k_proj", diecast.functions = #functions0} ins(%18 : f32) outs(%27 : tensor<?x1024xf32>) -> tensor<?x1024xf32>
    %33 = linalg.matmul indexing_maps = [#map7, #map8, #map4] {diecast.scope = "layers.0.attn.k_proj", diecast.functions = #functions0} ins(%25, %arg4 : tensor<?x1024xf32>, tensor<1024x1024xf32>) outs(%32 : tensor<?x1024xf32>) -> tensor<?x1024xf32>
    %34 = tensor.expand_shape %33 [[0, 1], [2]] output_shape [%1, %3, 1024] : tensor<?x1024xf32> into tensor<?x?x1024xf32>
    %35 = tensor.expand_shape %34 [[0], [1], [2, 3]] output_shape [%1, %3, 16, 64] : tensor<?x?x1024xf32> into tensor<?x?x16x64xf32>
    %36 = linalg.fill {diecast.scope = "layers.0.attn.v_proj", diecast.functions = #functions0} ins(%18 : f32) outs(%27 : tensor<?x1024xf32>) -> tensor<?x1024xf32>
    %37 = linalg.matmul indexing_maps = [#map7, #map8, #map4] {diecast.scope = "layers.0.attn.v_proj", diecast.functions = #functions0} ins(%25, %arg5 : tensor<?x1024xf32>, tensor<1024x1024xf32>) outs(%36 : tensor<?x1024xf32>) -> tensor<?x1024xf32>
    %38 = tensor.expand_shape %37 [[0, 1], [2]] output_shape [%1, %3, 1024] : tensor<?x1024xf32> into tensor<?x?x1024xf32>
    %39 = tensor.expand_shape %38 [[0], [1], [2, 3]] output_shape [%1, %3, 16, 64] : tensor<?x?x1024xf32> into tensor<?x?x16x64xf32>
    %40 = tensor.extract_slice %31[0, 0, 0, 0] [%1, %3, 16, 32] [1, 1, 1, 1] : tensor<?x?x16x64xf32> to tensor<?x?x16x32xf32>
    %41 = tensor.extract_slice %31[0, 0, 0, 32] [%1, %3, 16, 32] [1, 1, 1, 1] : tensor<?x?x16x64xf32> to tensor<?x?x16x32xf32>
    %42 = tensor.empty(%1, %3) : tensor<?x16x?x64xf32>
    %43 = linalg.generic {indexing_maps = [#map9, #map10, #map11], iterator_types = #loops4, diecast.scope = "layers.0.attn", diecast.functions = #functions3} ins(%31, %14 : tensor<?x?x16x64xf32>, tensor<?x64xf32>) outs(%42 : tensor<?x16x?x64xf32>) {
    ^bb0(%in0: f32, %in1: f32, %out: f32):
      %v0 = arith.mulf %in0, %in1 : f32
      linalg.yield %v0 : f32
    } -> tensor<?x16x?x64xf32>
    %44 = tensor.empty(%1, %3) : tensor<?x16x?x32xf32>
    %45 = linalg.generic {indexing_maps = [#map9, #map11], iterator_types = #loops4, diecast.scope = "layers.0.attn", diecast.functions = #functions3} ins(%41 : tensor<?x?x16x32xf32>) outs(%44 : tensor<?x16x?x32xf32>) {
    ^bb0(%in0: f32, %out: f32):
      %v0 = arith.negf %in0 : f32
      linalg.yield %v0 : f32
    } -> tensor<?x16x?x32xf32>
    %46 = linalg.transpose ins(%40 : tensor<?x?x16x32xf32>) outs(%44 : tensor<?x16x?x32xf32>) permutation = [0, 2, 1, 3] {diecast.scope = "layers.0.attn", diecast.functions = #functions3}
    %47 = tensor.concat dim(3) %45, %46 {diecast.scope = "layers.0.attn", diecast.functions = #functions3} : (tensor<?x16x?x32xf32>, tensor<?x16x?x32xf32>) -> tensor<?x16x?x64xf32>
    %48 = linalg.generic {indexing_maps = [#map11, #map10, #map11], iterator_types = #loops4, diecast.scope = "layers.0.attn", diecast.functions = #functions3} ins(%47, %15 : tensor<?x16x?x64xf32>, tensor<?x64xf32>) outs(%42 : tensor<?x16x?x64xf32>) {
    ^bb0(%in0: f32, %in1: f32, %out: f32):
      %v0 = arith.mulf %in0, %in1 : f32
      linalg.yield %v0 : f32
    } -> tensor<?x16x?x64xf32>
    %49 = linalg.generic {indexing_maps = [#map11, #map11, #map11], iterator_types = #loops4, diecast.scope = "layers.0.attn", diecast.functions = #functions3} ins(%43, %48 : tensor<?x16x?x64xf32>, tensor<?x16x?x64xf32>) outs(%42 : tensor<?x16x?x64xf32>) {
    ^bb0(%in0: f32, %in1: f32, %out: f32):
      %v0 = arith.addf %in0, %in1 : f32
      linalg.yield %v0 : f32
    } -> tensor<?x16x?x64xf32>
    %50 = tensor.extract_slice %35[0, 0, 0, 0] [%1, %3, 16, 32] [1, 1, 1, 1] : tensor<?x?x16x64xf32> to tensor<?x?x16x32xf32>
    %51 = tensor.extract_slice %35[0, 0, 0, 32] [%1, %3, 16, 32] [1, 1, 1, 1] : tensor<?x?x16x64xf32> to tensor<?x?x16x32xf32>
    %52 = linalg.generic {indexing_maps = [#map9, #map10, #map11], iterator_types = #loops4, diecast.scope = "layers.0.attn", diecast.functions = #functions3} ins(%35, %14 : tensor<?x?x16x64xf32>, tensor<?x64xf32>) outs(%42 : tensor<?x16x?x64xf32>) {
    ^bb0(%in0: f32, %in1: f32, %out: f32):
      %v0 = arith.mulf %in0, %in1 : f32
      linalg.yield %v0 : f32
    } -> tensor<?x16x?x64xf32>
    %53 = linalg.generic {indexing_maps = [#map9, #map11], iterator_types = #loops4, diecast.scope = "layers.0.attn", diecast.functions = #functions3} ins(%51 : tensor<?x?x16x32xf32>) outs(%44 : tensor<?x16x?x32xf32>) {
    ^bb0(%in0: f32, %out: f32):
      %v0 = arith.negf %in0 : f32
      linalg.yield %v0 : f32
    } -> tensor<?x16x?x32xf32>
    %54 = linalg.transpose ins(%50 : tensor<?x?x16x32xf32>) outs(%44 : tensor<?x16x?x32xf32>) permutation = [0, 2, 1, 3] {diecast.scope = "layers.0.attn", diecast.functions = #functions3}
    %55 = tensor.concat dim(3) %53, %54 {diecast.scope = "layers.0.attn", diecast.functions = #functions3} : (tensor<?x16x?x32xf32>, tensor<?x16x?x32xf32>) -> tensor<?x16x?x64xf32>
    %56 = linalg.generic {indexing_maps = [#map11, #map10, #map11], iterator_types = #loops4, diecast.scope = "layers.0.attn", diecast.functions = #functions3} ins(%55, %15 : tensor<?x16x?x64xf32>, tensor<?x64xf32>) outs(%42 : tensor<?x16x?x64xf32>) {
    ^bb0(%in0: f32, %in1: f32, %out: f32):
      %v0 = arith.mulf %in0, %in1 : f32
      linalg.yield %v0 : f32
    } -> tensor<?x16x?x64xf32>
    %57 = linalg.generic {indexing_maps = [#map11, #map11, #map11], iterator_types = #loops4, diecast.scope = "layers.0.attn", diecast.functions = #functions3} ins(%52, %56 : tensor<?x16x?x64xf32>, tensor<?x16x?x64xf32>) outs(%42 : tensor<?x16x?x64xf32>) {
    ^bb0(%in0: f32, %in1: f32, %out: f32):
      %v0 = arith.addf %in0, %in1 : f32
      linalg.yield %v0 : f32
    } -> tensor<?x16x?x64xf32>
    %58 = tensor.empty(%1, %3, %3) : tensor<?x16x?x?xf32>
    %59 = linalg.fill {diecast.scope = "layers.0.attn", diecast.functions = #functions0} ins(%18 : f32) outs(%58 : tensor<?x16x?x?xf32>) -> tensor<?x16x?x?xf32>
    %60 = linalg.contract indexing_maps = [#map12, #map13, #map14] {diecast.scope = "layers.0.attn", diecast.functions = #functions0} ins(%49, %57 : tensor<?x16x?x64xf32>, tensor<?x16x?x64xf32>) outs(%59 : tensor<?x16x?x?xf32>) -> tensor<?x16x?x?xf32>
    %61 = linalg.generic {indexing_maps = [#map11, #map11], iterator_types = #loops4, diecast.scope = "layers.0.attn", diecast.functions = #functions0} ins(%60 : tensor<?x16x?x?xf32>) outs(%58 : tensor<?x16x?x?xf32>) {
    ^bb0(%in0: f32, %out: f32):
      %v0 = arith.constant 0.125 : f32
      %v1 = arith.mulf %in0, %v0 : f32
      %v2 = linalg.index 3 : index
      %v3 = linalg.index 2 : index
      %v4 = arith.cmpi sle, %v2, %v3 : index
      %v5 = arith.constant 0xFF800000 : f32
      %v6 = arith.select %v4, %v1, %v5 : f32
      linalg.yield %v6 : f32
    } -> tensor<?x16x?x?xf32>
    %62 = arith.constant -3.40282347e+38 : f32
    %63 = tensor.empty(%1, %3) : tensor<?x16x?xf32>
    %64 = linalg.fill {diecast.scope = "layers.0.attn", diecast.functions = #functions0} ins(%62 : f32) outs(%63 : tensor<?x16x?xf32>) -> tensor<?x16x?xf32>
    %65 = linalg.generic {indexing_maps = [#map11, #map15], iterator_types = #loops5, diecast.scope = "layers.0.attn", diecast.functions = #functions0} ins(%61 : tensor<?x16x?x?xf32>) outs(%64 : tensor<?x16x?xf32>) {
    ^bb0(%in0: f32, %out: f32):
      %v0 = arith.maximumf %in0, %out : f32
      linalg.yield %v0 : f32
    } -> tensor<?x16x?xf32>
    %66 = linalg.generic {indexing_maps = [#map11, #map15, #map11], iterator_types = #loops4, diecast.scope = "layers.0.attn", diecast.functions = #functions0} ins(%61, %65 : tensor<?x16x?x?xf32>, tensor<?x16x?xf32>) outs(%58 : tensor<?x16x?x?xf32>) {
    ^bb0(%in0: f32, %in1: f32, %out: f32):
      %v0 = arith.subf %in0, %in1 : f32
      %v1 = math.exp %v0 : f32
      linalg.yield %v1 : f32
    } -> tensor<?x16x?x?xf32>
    %67 = linalg.fill {diecast.scope = "layers.0.attn", diecast.functions = #functions0} ins(%18 : f32) outs(%63 : tensor<?x16x?xf32>) -> tensor<?x16x?xf32>
    %68 = linalg.generic {indexing_maps = [#map11, #map15], iterator_types = #loops5, diecast.scope = "layers.0.attn", diecast.functions = #functions0} ins(%66 : tensor<?x16x?x?xf32>) outs(%67 : tensor<?x16x?xf32>) {
    ^bb0(%in0: f32, %out: f32):
      %v0 = arith.addf %in0, %out : f32
      linalg.yield %v0 : f32
    } -> tensor<?x16x?xf32>
    %69 = linalg.generic {indexing_maps = [#map11, #map15, #map11], iterator_types = #loops4, diecast.scope = "layers.0.attn", diecast.functions = #functions0} ins(%66, %68 : tensor<?x16x?x?xf32>, tensor<?x16x?xf32>) outs(%58 : tensor<?x16x?x?xf32>) {
    ^bb0(%in0: f32, %in1: f32, %out: f32):
      %v0 = arith.constant 1.0 : f32
      %v1 = arith.maximumf %in1, %v0 : f32
      %v2 = arith.divf %in0, %v1 : f32
      linalg.yield %v2 : f32
    } -> tensor<?x16x?x?xf32>
    %70 = linalg.fill {diecast.scope = "layers.0.attn", diecast.functions = #functions0} ins(%18 : f32) outs(%42 : tensor<?x16x?x64xf32>) -> tensor<?x16x?x64xf32>
    %71 = linalg.contract indexing_maps = [#map12, #map16, #map14] {diecast.scope = "layers.0.attn", diecast.functions = #functions0} ins(%69, %39 : tensor<?x16x?x?xf32>, tensor<?x?x16x64xf32>) outs(%70 : tensor<?x16x?x64xf32>) -> tensor<?x16x?x64xf32>
    %72 = tensor.empty(%1, %3) : tensor<?x?x16x64xf32>
    %73 = linalg.transpose ins(%71 : tensor<?x16x?x64xf32>) outs(%72 : tensor<?x?x16x64xf32>) permutation = [0, 2, 1, 3] {diecast.scope = "layers.0.attn", diecast.functions = #functions0}
    %74 = tensor.collapse_shape %73 [[0], [1], [2, 3]] : tensor<?x?x16x64xf32> into tensor<?x?x1024xf32>
    %75 = tensor.collapse_shape %74 [[0, 1], [2]] : tensor<?x?x1024xf32> into tensor<?x1024xf32>
    %76 = linalg.fill {diecast.scope = "layers.0.attn.o_proj", diecast.functions = #functions0} ins(%18 : f32) outs(%27 : tensor<?x1024xf32>) -> tensor<?x1024xf32>
    %77 = linalg.matmul indexing_maps = [#map7, #map8, #map4] {diecast.scope = "layers.0.attn.o_proj", diecast.functions = #functions0} ins(%75, %arg6 : tensor<?x1024xf32>, tensor<1024x1024xf32>) outs(%76 : tensor<?x1024xf32>) -> tensor<?x1024xf32>
    %78 = tensor.expand_shape %77 [[0, 1], [2]] output_shape [%1, %3, 1024] : tensor<?x1024xf32> into tensor<?x?x1024xf32>
    %79 = linalg.generic {indexing_maps = [#map5, #map5, #map5], iterator_types = #loops2, diecast.scope = "layers.0", diecast.functions = #functions0} ins(%17, %78 : tensor<?x?x1024xf32>, tensor<?x?x1024xf32>) outs(%16 : tensor<?x?x1024xf32>) {
    ^bb0(%in0: f32, %in1: f32, %out: f32):
      %v0 = arith.addf %in0, %in1 : f32
      linalg.yield %v0 : f32
    } -> tensor<?x?x1024xf32>
    %80 = linalg.fill {diecast.scope = "layers.0.mlp_norm", diecast.functions = #functions2} ins(%18 : f32) outs(%19 : tensor<?x?xf32>) -> tensor<?x?xf32>
    %81 = linalg.generic {indexing_maps = [#map5, #map4], iterator_types = #loops3, diecast.scope = "layers.0.mlp_norm", diecast.functions = #functions2} ins(%79 : tensor<?x?x1024xf32>) outs(%80 : tensor<?x?xf32>) {
    ^bb0(%in0: f32, %out: f32):
      %v0 = arith.mulf %in0, %in0 : f32
      %v1 = arith.addf %out, %v0 : f32
      linalg.yield %v1 : f32
    } -> tensor<?x?xf32>
    %82 = linalg.generic {indexing_maps = [#map3, #map3], iterator_types = #loops1, diecast.scope = "layers.0.mlp_norm", diecast.functions = #functions2} ins(%81 : tensor<?x?xf32>) outs(%19 : tensor<?x?xf32>) {
    ^bb0(%in0: f32, %out: f32):
      %v0 = arith.constant 1024.0 : f32
      %v1 = arith.divf %in0, %v0 : f32
      linalg.yield %v1 : f32
    } -> tensor<?x?xf32>
    %83 = linalg.generic {indexing_maps = [#map3, #map3], iterator_types = #loops1, diecast.scope = "layers.0.mlp_norm", diecast.functions = #functions2} ins(%82 : tensor<?x?xf32>) outs(%19 : tensor<?x?xf32>) {
    ^bb0(%in0: f32, %out: f32):
      %v0 = arith.constant 9.99999975e-06 : f32
      %v1 = arith.addf %in0, %v0 : f32
      %v2 = math.rsqrt %v1 : f32
      linalg.yield %v2 : f32
    } -> tensor<?x?xf32>
    %84 = linalg.generic {indexing_maps = [#map5, #map4, #map6, #map5], iterator_types = #loops2, diecast.scope = "layers.0.mlp_norm", diecast.functions = #functions2} ins(%79, %83, %arg7 : tensor<?x?x1024xf32>, tensor<?x?xf32>, tensor<1024xf32>) outs(%16 : tensor<?x?x1024xf32>) {
    ^bb0(%in0: f32, %in1: f32, %in2: f32, %out: f32):
      %v0 = arith.mulf %in0, %in1 : f32
      %v1 = arith.mulf %v0, %in2 : f32
      linalg.yield %v1 : f32
    } -> tensor<?x?x1024xf32>
    %85 = tensor.collapse_shape %84 [[0, 1], [2]] : tensor<?x?x1024xf32> into tensor<?x1024xf32>
    %86 = tensor.empty(%26) : tensor<?x2816xf32>
    %87 = linalg.fill {diecast.scope = "layers.0.mlp.gate_proj", diecast.functions = #functions0} ins(%18 : f32) outs(%86 : tensor<?x2816xf32>) -> tensor<?x2816xf32>
    %88 = linalg.matmul indexing_maps = [#map7, #map8, #map4] {diecast.scope = "layers.0.mlp.gate_proj", diecast.functions = #functions0} ins(%85, %arg8 : tensor<?x1024xf32>, tensor<2816x1024xf32>) outs(%87 : tensor<?x2816xf32>) -> tensor<?x2816xf32>
    %89 = tensor.expand_shape %88 [[0, 1], [2]] output_shape [%1, %3, 2816] : tensor<?x2816xf32> into tensor<?x?x2816xf32>
    %90 = tensor.empty(%1, %3) : tensor<?x?x2816xf32>
    %91 = linalg.generic {indexing_maps = [#map5, #map5], iterator_types = #loops2, diecast.scope = "layers.0.mlp", diecast.functions = #functions4} ins(%89 : tensor<?x?x2816xf32>) outs(%90 : tensor<?x?x2816xf32>) {
    ^bb0(%in0: f32, %out: f32):
      %v0 = arith.negf %in0 : f32
      %v1 = math.exp %v0 : f32
      %v2 = arith.constant 1.0 : f32
      %v3 = arith.addf %v1, %v2 : f32
      %v4 = arith.divf %in0, %v3 : f32
      linalg.yield %v4 : f32
    } -> tensor<?x?x2816xf32>
    %92 = linalg.fill {diecast.scope = "layers.0.mlp.up_proj", diecast.functions = #functions0} ins(%18 : f32) outs(%86 : tensor<?x2816xf32>) -> tensor<?x2816xf32>
    %93 = linalg.matmul indexing_maps = [#map7, #map8, #map4] {diecast.scope = "layers.0.mlp.up_proj", diecast.functions = #functions0} ins(%85, %arg9 : tensor<?x1024xf32>, tensor<2816x1024xf32>) outs(%92 : tensor<?x2816xf32>) -> tensor<?x2816xf32>
    %94 = tensor.expand_shape %93 [[0, 1], [2]] output_shape [%1, %3, 2816] : tensor<?x2816xf32> into tensor<?x?x2816xf32>
    %95 = linalg.generic {indexing_maps = [#map5, #map5, #map5], iterator_types = #loops2, diecast.scope = "layers.0.mlp", diecast.functions = #functions0} ins(%91, %94 : tensor<?x?x2816xf32>, tensor<?x?x2816xf32>) outs(%90 : tensor<?x?x2816xf32>) {
    ^bb0(%in0: f32, %in1: f32, %out: f32):
      %v0 = arith.mulf %in0, %in1 : f32
      linalg.yield %v0 : f32
    } -> tensor<?x?x2816xf32>
    %96 = tensor.collapse_shape %95 [[0, 1], [2]] : tensor<?x?x2816xf32> into tensor<?x2816xf32>
    %97 = linalg.fill {diecast.scope = "layers.0.mlp.down_proj", diecast.functions = #functions0} ins(%18 : f32) outs(%27 : tensor<?x1024xf32>) -> tensor<?x1024xf32>
    %98 = linalg.matmul indexing_maps = [#map7, #map8, #map4] {diecast.scope = "layers.0.mlp.down_proj", diecast.functions = #functions0} ins(%96, %arg10 : tensor<?x2816xf32>, tensor<1024x2816xf32>) outs(%97 : tensor<?x1024xf32>) -> tensor<?x1024xf32>
    %99 = tensor.expand_shape %98 [[0, 1], [2]] output_shape [%1, %3, 1024] : tensor<?x1024xf32> into tensor<?x?x1024xf32>
    %100 = linalg.generic {indexing_maps = [#map5, #map5, #map5], iterator_types = #loops2, diecast.scope = "layers.0", diecast.functions = #functions0} ins(%79, %99 : tensor<?x?x1024xf32>, tensor<?x?x1024xf32>) outs(%16 : tensor<?x?x1024xf32>) {
    ^bb0(%in0: f32, %in1: f32, %out: f32):
      %v0 = arith.addf %in0, %in1 : f32
      linalg.yield %v0 : f32
    } -> tensor<?x?x1024xf32>
    %101 = linalg.fill {diecast.scope = "layers.1.attn_norm", diecast.functions = #functions2} ins(%18 : f32) outs(%19 : tensor<?x?xf32>) -> tensor<?x?xf32>
    %102 = linalg.generic {indexing_maps = [#map5, #map4], iterator_types = #loops3, diecast.scope = "layers.1.attn_norm", diecast.functions = #functions2} ins(%100 : tensor<?x?x1024xf32>) outs(%101 : tensor<?x?xf32>) {
    ^bb0(%in0: f32, %out: f32):
      %v0 = arith.mulf %in0, %in0 : f32
      %v1 = arith.addf %out, %v0 : f32
      linalg.yield %v1 : f32
    } -> tensor<?x?xf32>
    %103 = linalg.generic {indexing_maps = [#map3, #map3], iterator_types = #loops1, diecast.scope = "layers.1.attn_norm", diecast.functions = #functions2} ins(%102 : tensor<?x?xf32>) outs(%19 : tensor<?x?xf32>) {
    ^bb0(%in0: f32, %out: f32):
      %v0 = arith.constant 1024.0 : f32
      %v1 = arith.divf %in0, %v0 : f32
      linalg.yield %v1 : f32
    } -> tensor<?x?xf32>
    %104 = linalg.generic {indexing_maps = [#map3, #map3], iterator_types = #loops1, diecast.scope = "layers.1.attn_norm", diecast.functions = #functions2} ins(%103 : tensor<?x?xf32>) outs(%19 : tensor<?x?xf32>) {
    ^bb0(%in0: f32, %out: f32):
      %v0 = arith.constant 9.99999975e-06 : f32
      %v1 = arith.addf %in0, %v0 : f32
      %v2 = math.rsqrt %v1 : f32
      linalg.yield %v2 : f32
    } -> tensor<?x?xf32>
    %105 = linalg.generic {indexing_maps = [#map5, #map4, #map6, #map5], iterator_types = #loops2, diecast.scope = "layers.1.attn_norm", diecast.functions = #functions2} ins(%100, %104, %arg11 : tensor<?x?x1024xf32>, tensor<?x?xf32>, tensor<1024xf32>) outs(%16 : tensor<?x?x1024xf32>) {
    ^bb0(%in0: f32, %in1: f32, %in2: f32, %out: f32):
      %v0 = arith.mulf %in0, %in1 : f32
      %v1 = arith.mulf %v0, %in2 : f32
      linalg.yield %v1 : f32
    } -> tensor<?x?x1024xf32>
    %106 = tensor.collapse_shape %105 [[0, 1], [2]] : tensor<?x?x1024xf32> into tensor<?x1024xf32>
    %107 = linalg.fill {diecast.scope = "layers.1.attn.q_proj", diecast.functions = #functions0} ins(%18 : f32) outs(%27 : tensor<?x1024xf32>) -> tensor<?x1024xf32>
    %108 = linalg.matmul indexing_maps = [#map7, #map8, #map4] {diecast.scope = "layers.1.attn.q_proj", diecast.functions = #functions0} ins(%106, %arg12 : tensor<?x1024xf32>, tensor<1024x1024xf32>) outs(%107 : tensor<?x1024xf32>) -> tensor<?x1024xf32>
    %109 = tensor.expand_shape %108 [[0, 1], [2]] output_shape [%1, %3, 1024] : tensor<?x1024xf32> into tensor<?x?x1024xf32>
    %110 = tensor.expand_shape %109 [[0], [1], [2, 3]] output_shape [%1, %3, 16, 64] : tensor<?x?x1024xf32> into tensor<?x?x16x64xf32>
    %111 = linalg.fill {diecast.scope = "layers.1.attn.k_proj", diecast.functions = #functions0} ins(%18 : f32) outs(%27 : tensor<?x1024xf32>) -> tensor<?x1024xf32>
    %112 = linalg.matmul indexing_maps = [#map7, #map8, #map4] {diecast.scope = "layers.1.attn.k_proj", diecast.functions = #functions0} ins(%106, %arg13 : tensor<?x1024xf32>, tensor<1024x1024xf32>) outs(%111 : tensor<?x1024xf32>) -> tensor<?x1024xf32>
    %113 = tensor.expand_shape %112 [[0, 1], [2]] output_shape [%1, %3, 1024] : tensor<?x1024xf32> into tensor<?x?x1024xf32>
    %114 = tensor.expand_shape %113 [[0], [1], [2, 3]] output_shape [%1, %3, 16, 64] : tensor<?x?x1024xf32> into tensor<?x?x16x64xf32>
    %115 = linalg.fill {diecast.scope = "layers.1.attn.v_proj", diecast.functions = #functions0} ins(%18 : f32) outs(%27 : tensor<?x1024xf32>) -> tensor<?x1024xf32>
    %116 = linalg.matmul indexing_maps = [#map7, #map8, #map4] {diecast.scope = "layers.1.attn.v_proj", diecast.functions = #functions0} ins(%106, %arg14 : tensor<?x1024xf32>, tensor<1024x1024xf32>) outs(%115 : tensor<?x1024xf32>) -> tensor<?x1024xf32>
    %117 = tensor.expand_shape %116 [[0, 1], [2]] output_shape [%1, %3, 1024] : tensor<?x1024xf32> into tensor<?x?x1024xf32>
    %118 = tensor.expand_shape %117 [[0], [1], [2, 3]] output_shape [%1, %3, 16, 64] : tensor<?x?x1024xf32> into tensor<?x?x16x64xf32>
    %119 = tensor.extract_slice %110[0, 0, 0, 0] [%1, %3, 16, 32] [1, 1, 1, 1] : tensor<?x?x16x64xf32> to tensor<?x?x16x32xf32>
    %120 = tensor.extract_slice %110[0, 0, 0, 32] [%1, %3, 16, 32] [1, 1, 1, 1] : tensor<?x?x16x64xf32> to tensor<?x?x16x32xf32>
    %121 = linalg.generic {indexing_maps = [#map9, #map10, #map11], iterator_types = #loops4, diecast.scope = "layers.1.attn", diecast.functions = #functions3} ins(%110, %14 : tensor<?x?x16x64xf32>, tensor<?x64xf32>) outs(%42 : tensor<?x16x?x64xf32>) {
    ^bb0(%in0: f32, %in1: f32, %out: f32):
      %v0 = arith.mulf %in0, %in1 : f32
      linalg.yield %v0 : f32
    } -> tensor<?x16x?x64xf32>
    %122 = linalg.generic {indexing_maps = [#map9, #map11], iterator_types = #loops4, diecast.scope = "layers.1.attn", diecast.functions = #functions3} ins(%120 : tensor<?x?x16x32xf32>) outs(%44 : tensor<?x16x?x32xf32>) {
    ^bb0(%in0: f32, %out: f32):
      %v0 = arith.negf %in0 : f32
      linalg.yield %v0 : f32
    } -> tensor<?x16x?x32xf32>
    %123 = linalg.transpose ins(%119 : tensor<?x?x16x32xf32>) outs(%44 : tensor<?x16x?x32xf32>) permutation = [0, 2, 1, 3] {diecast.scope = "layers.1.attn", diecast.functions = #functions3}
    %124 = tensor.concat dim(3) %122, %123 {diecast.scope = "layers.1.attn", diecast.functions = #functions3} : (tensor<?x16x?x32xf32>, tensor<?x16x?x32xf32>) -> tensor<?x16x?x64xf32>
    %125 = linalg.generic {indexing_maps = [#map11, #map10, #map11], iterator_types = #loops4, diecast.scope = "layers.1.attn", diecast.functions = #functions3} ins(%124, %15 : tensor<?x16x?x64xf32>, tensor<?x64xf32>) outs(%42 : tensor<?x16x?x64xf32>) {
    ^bb0(%in0: f32, %in1: f32, %out: f32):
      %v0 = arith.mulf %in0, %in1 : f32
      linalg.yield %v0 : f32
    } -> tensor<?x16x?x64xf32>
    %126 = linalg.generic {indexing_maps = [#map11, #map11, #map11], iterator_types = #loops4, diecast.scope = "layers.1.attn", diecast.functions = #functions3} ins(%121, %125 : tensor<?x16x?x64xf32>, tensor<?x16x?x64xf32>) outs(%42 : tensor<?x16x?x64xf32>) {
    ^bb0(%in0: f32, %in1: f32, %out: f32):
      %v0 = arith.addf %in0, %in1 : f32
      linalg.yield %v0 : f32
    } -> tensor<?x16x?x64xf32>
    %127 = tensor.extract_slice %114[0, 0, 0, 0] [%1, %3, 16, 32] [1, 1, 1, 1] : tensor<?x?x16x64xf32> to tensor<?x?x16x32xf32>
    %128 = tensor.extract_slice %114[0, 0, 0, 32] [%1, %3, 16, 32] [1, 1, 1, 1] : tensor<?x?x16x64xf32> to tensor<?x?x16x32xf32>
    %129 = linalg.generic {indexing_maps = [#map9, #map10, #map11], iterator_types = #loops4, diecast.scope = "layers.1.attn", diecast.functions = #functions3} ins(%114, %14 : tensor<?x?x16x64xf32>, tensor<?x64xf32>) outs(%42 : tensor<?x16x?x64xf32>) {
    ^bb0(%in0: f32, %in1: f32, %out: f32):
      %v0 = arith.mulf %in0, %in1 : f32
      linalg.yield %v0 : f32
    } -> tensor<?x16x?x64xf32>
    %130 = linalg.generic {indexing_maps = [#map9, #map11], iterator_types = #loops4, diecast.scope = "layers.1.attn", diecast.functions = #functions3} ins(%128 : tensor<?x?x16x32xf32>) outs(%44 : tensor<?x16x?x32xf32>) {
    ^bb0(%in0: f32, %out: f32):
      %v0 = arith.negf %in0 : f32
      linalg.yield %v0 : f32
    } -> tensor<?x16x?x32xf32>
    %131 = linalg.transpose ins(%127 : tensor<?x?x16x32xf32>) outs(%44 : tensor<?x16x?x32xf32>) permutation = [0, 2, 1, 3] {diecast.scope = "layers.1.attn", diecast.functions = #functions3}
    %132 = tensor.concat dim(3) %130, %131 {diecast.scope = "layers.1.attn", diecast.functions = #functions3} : (tensor<?x16x?x32xf32>, tensor<?x16x?x32xf32>) -> tensor<?x16x?x64xf32>
    %133 = linalg.generic {indexing_maps = [#map11, #map10, #map11], iterator_types = #loops4, diecast.scope = "layers.1.attn", diecast.functions = #functions3} ins(%132, %15 : tensor<?x16x?x64xf32>, tensor<?x64xf32>) outs(%42 : tensor<?x16x?x64xf32>) {
    ^bb0(%in0: f32, %in1: f32, %out: f32):
      %v0 = arith.mulf %in0, %in1 : f32
      linalg.yield %v0 : f32
    } -> tensor<?x16x?x64xf32>
    %134 = linalg.generic {indexing_maps = [#map11, #map11, #map11], iterator_types = #loops4, diecast.scope = "layers.1.attn", diecast.functions = #functions3} ins(%129, %133 : tensor<?x16x?x64xf32>, tensor<?x16x?x64xf32>) outs(%42 : tensor<?x16x?x64xf32>) {
    ^bb0(%in0: f32, %in1: f32, %out: f32):
      %v0 = arith.addf %in0, %in1 : f32
      linalg.yield %v0 : f32
    } -> tensor<?x16x?x64xf32>
    %135 = linalg.fill {diecast.scope = "layers.1.attn", diecast.functions = #functions0} ins(%18 : f32) outs(%58 : tensor<?x16x?x?xf32>) -> tensor<?x16x?x?xf32>
    %136 = linalg.contract indexing_maps = [#map12, #map13, #map14] {diecast.scope = "layers.1.attn", diecast.functions = #functions0} ins(%126, %134 : tensor<?x16x?x64xf32>, tensor<?x16x?x64xf32>) outs(%135 : tensor<?x16x?x?xf32>) -> tensor<?x16x?x?xf32>
    %137 = linalg.generic {indexing_maps = [#map11, #map11], iterator_types = #loops4, diecast.scope = "layers.1.attn", diecast.functions = #functions0} ins(%136 : tensor<?x16x?x?xf32>) outs(%58 : tensor<?x16x?x?xf32>) {
    ^bb0(%in0: f32, %out: f32):
      %v0 = arith.constant 0.125 : f32
      %v1 = arith.mulf %in0, %v0 : f32
      %v2 = linalg.index 3 : index
      %v3 = linalg.index 2 : index
      %v4 = arith.cmpi sle, %v2, %v3 : index
      %v5 = arith.constant 0xFF800000 : f32
      %v6 = arith.select %v4, %v1, %v5 : f32
      linalg.yield %v6 : f32
    } -> tensor<?x16x?x?xf32>
    %138 = linalg.fill {diecast.scope = "layers.1.attn", diecast.functions = #functions0} ins(%62 : f32) outs(%63 : tensor<?x16x?xf32>) -> tensor<?x16x?xf32>
    %139 = linalg.generic {indexing_maps = [#map11, #map15], iterator_types = #loops5, diecast.scope = "layers.1.attn", diecast.functions = #functions0} ins(%137 : tensor<?x16x?x?xf32>) outs(%138 : tensor<?x16x?xf32>) {
    ^bb0(%in0: f32, %out: f32):
      %v0 = arith.maximumf %in0, %out : f32
      linalg.yield %v0 : f32
    } -> tensor<?x16x?xf32>
    %140 = linalg.generic {indexing_maps = [#map11, #map15, #map11], iterator_types = #loops4, diecast.scope = "layers.1.attn", diecast.functions = #functions0} ins(%137, %139 : tensor<?x16x?x?xf32>, tensor<?x16x?xf32>) outs(%58 : tensor<?x16x?x?xf32>) {
    ^bb0(%in0: f32, %in1: f32, %out: f32):
      %v0 = arith.subf %in0, %in1 : f32
      %v1 = math.exp %v0 : f32
      linalg.yield %v1 : f32
    } -> tensor<?x16x?x?xf32>
    %141 = linalg.fill {diecast.scope = "layers.1.attn", diecast.functions = #functions0} ins(%18 : f32) outs(%63 : tensor<?x16x?xf32>) -> tensor<?x16x?xf32>
    %142 = linalg.generic {indexing_maps = [#map11, #map15], iterator_types = #loops5, diecast.scope = "layers.1.attn", diecast.functions = #functions0} ins(%140 : tensor<?x16x?x?xf32>) outs(%141 : tensor<?x16x?xf32>) {
    ^bb0(%in0: f32, %out: f32):
      %v0 = arith.addf %in0, %out : f32
      linalg.yield %v0 : f32
    } -> tensor<?x16x?xf32>
    %143 = linalg.generic {indexing_maps = [#map11, #map15, #map11], iterator_types = #loops4, diecast.scope = "layers.1.attn", diecast.functions = #functions0} ins(%140, %142 : tensor<?x16x?x?xf32>, tensor<?x16x?xf32>) outs(%58 : tensor<?x16x?x?xf32>) {
    ^bb0(%in0: f32, %in1: f32, %out: f32):
      %v0 = arith.constant 1.0 : f32
      %v1 = arith.maximumf %in1, %v0 : f32
      %v2 = arith.divf %in0, %v1 : f32
      linalg.yield %v2 : f32
    } -> tensor<?x16x?x?xf32>
    %144 = linalg.fill {diecast.scope = "layers.1.attn", diecast.functions = #functions0} ins(%18 : f32) outs(%42 : tensor<?x16x?x64xf32>) -> tensor<?x16x?x64xf32>
    %145 = linalg.contract indexing_maps = [#map12, #map16, #map14] {diecast.scope = "layers.1.attn", diecast.functions = #functions0} ins(%143, %118 : tensor<?x16x?x?xf32>, tensor<?x?x16x64xf32>) outs(%144 : tensor<?x16x?x64xf32>) -> tensor<?x16x?x64xf32>
    %146 = linalg.transpose ins(%145 : tensor<?x16x?x64xf32>) outs(%72 : tensor<?x?x16x64xf32>) permutation = [0, 2, 1, 3] {diecast.scope = "layers.1.attn", diecast.functions = #functions0}
    %147 = tensor.collapse_shape %146 [[0], [1], [2, 3]] : tensor<?x?x16x64xf32> into tensor<?x?x1024xf32>
    %148 = tensor.collapse_shape %147 [[0, 1], [2]] : tensor<?x?x1024xf32> into tensor<?x1024xf32>
    %149 = linalg.fill {diecast.scope = "layers.1.attn.o_proj", diecast.functions = #functions0} ins(%18 : f32) outs(%27 : tensor<?x1024xf32>) -> tensor<?x1024xf32>
    %150 = linalg.matmul indexing_maps = [#map7, #map8, #map4] {diecast.scope = "layers.1.attn.o_proj", diecast.functions = #functions0} ins(%148, %arg15 : tensor<?x1024xf32>, tensor<1024x1024xf32>) outs(%149 : tensor<?x1024xf32>) -> tensor<?x1024xf32>
    %151 = tensor.expand_shape %150 [[0, 1], [2]] output_shape [%1, %3, 1024] : tensor<?x1024xf32> into tensor<?x?x1024xf32>
    %152 = linalg.generic {indexing_maps = [#map5, #map5, #map5], iterator_types = #loops2, diecast.scope = "layers.1", diecast.functions = #functions0} ins(%100, %151 : tensor<?x?x1024xf32>, tensor<?x?x1024xf32>) outs(%16 : tensor<?x?x1024xf32>) {
    ^bb0(%in0: f32, %in1: f32, %out: f32):
      %v0 = arith.addf %in0, %in1 : f32
      linalg.yield %v0 : f32
    } -> tensor<?x?x1024xf32>
    %153 = linalg.fill {diecast.scope = "layers.1.mlp_norm", diecast.functions = #functions2} ins(%18 : f32) outs(%19 : tensor<?x?xf32>) -> tensor<?x?xf32>
    %154 = linalg.generic {indexing_maps = [#map5, #map4], iterator_types = #loops3, diecast.scope = "layers.1.mlp_norm", diecast.functions = #functions2} ins(%152 : tensor<?x?x1024xf32>) outs(%153 : tensor<?x?xf32>) {
    ^bb0(%in0: f32, %out: f32):
      %v0 = arith.mulf %in0, %in0 : f32
      %v1 = arith.addf %out, %v0 : f32
      linalg.yield %v1 : f32
    } -> tensor<?x?xf32>
    %155 = linalg.generic {indexing_maps = [#map3, #map3], iterator_types = #loops1, diecast.scope = "layers.1.mlp_norm", diecast.functions = #functions2} ins(%154 : tensor<?x?xf32>) outs(%19 : tensor<?x?xf32>) {
    ^bb0(%in0: f32, %out: f32):
      %v0 = arith.constant 1024.0 : f32
      %v1 = arith.divf %in0, %v0 : f32
      linalg.yield %v1 : f32
    } -> tensor<?x?xf32>
    %156 = linalg.generic {indexing_maps = [#map3, #map3], iterator_types = #loops1, diecast.scope = "layers.1.mlp_norm", diecast.functions = #functions2} ins(%155 : tensor<?x?xf32>) outs(%19 : tensor<?x?xf32>) {
    ^bb0(%in0: f32, %out: f32):
      %v0 = arith.constant 9.99999975e-06 : f32
      %v1 = arith.addf %in0, %v0 : f32
      %v2 = math.rsqrt %v1 : f32
      linalg.yield %v2 : f32
    } -> tensor<?x?xf32>
    %157 = linalg.generic {indexing_maps = [#map5, #map4, #map6, #map5], iterator_types = #loops2, diecast.scope = "layers.1.mlp_norm", diecast.functions = #functions2} ins(%152, %156, %arg16 : tensor<?x?x1024xf32>, tensor<?x?xf32>, tensor<1024xf32>) outs(%16 : tensor<?x?x1024xf32>) {
    ^bb0(%in0: f32, %in1: f32, %in2: f32, %out: f32):
      %v0 = arith.mulf %in0, %in1 : f32
      %v1 = arith.mulf %v0, %in2 : f32
      linalg.yield %v1 : f32
    } -> tensor<?x?x1024xf32>
    %158 = tensor.collapse_shape %157 [[0, 1], [2]] : tensor<?x?x1024xf32> into tensor<?x1024xf32>
    %159 = linalg.fill {diecast.scope = "layers.1.mlp.gate_proj", diecast.functions = #functions0} ins(%18 : f32) outs(%86 : tensor<?x2816xf32>) -> tensor<?x2816xf32>
    %160 = linalg.matmul indexing_maps = [#map7, #map8, #map4] {diecast.scope = "layers.1.mlp.gate_proj", diecast.functions = #functions0} ins(%158, %arg17 : tensor<?x1024xf32>, tensor<2816x1024xf32>) outs(%159 : tensor<?x2816xf32>) -> tensor<?x2816xf32>
    %161 = tensor.expand_shape %160 [[0, 1], [2]] output_shape [%1, %3, 2816] : tensor<?x2816xf32> into tensor<?x?x2816xf32>
    %162 = linalg.generic {indexing_maps = [#map5, #map5], iterator_types = #loops2, diecast.scope = "layers.1.mlp", diecast.functions = #functions4} ins(%161 : tensor<?x?x2816xf32>) outs(%90 : tensor<?x?x2816xf32>) {
    ^bb0(%in0: f32, %out: f32):
      %v0 = arith.negf %in0 : f32
      %v1 = math.exp %v0 : f32
      %v2 = arith.constant 1.0 : f32
      %v3 = arith.addf %v1, %v2 : f32
      %v4 = arith.divf %in0, %v3 : f32
      linalg.yield %v4 : f32
    } -> tensor<?x?x2816xf32>
    %163 = linalg.fill {diecast.scope = "layers.1.mlp.up_proj", diecast.functions = #functions0} ins(%18 : f32) outs(%86 : tensor<?x2816xf32>) -> tensor<?x2816xf32>
    %164 = linalg.matmul indexing_maps = [#map7, #map8, #map4] {diecast.scope = "layers.1.mlp.up_proj", diecast.functions = #functions0} ins(%158, %arg18 : tensor<?x1024xf32>, tensor<2816x1024xf32>) outs(%163 : tensor<?x2816xf32>) -> tensor<?x2816xf32>
    %165 = tensor.expand_shape %164 [[0, 1], [2]] output_shape [%1, %3, 2816] : tensor<?x2816xf32> into tensor<?x?x2816xf32>
    %166 = linalg.generic {indexing_maps = [#map5, #map5, #map5], iterator_types = #loops2, diecast.scope = "layers.1.mlp", diecast.functions = #functions0} ins(%162, %165 : tensor<?x?x2816xf32>, tensor<?x?x2816xf32>) outs(%90 : tensor<?x?x2816xf32>) {
    ^bb0(%in0: f32, %in1: f32, %out: f32):
      %v0 = arith.mulf %in0, %in1 : f32
      linalg.yield %v0 : f32
    } -> tensor<?x?x2816xf32>
    %167 = tensor.collapse_shape %166 [[0, 1], [2]] : tensor<?x?x2816xf32> into tensor<?x2816xf32>
    %168 = linalg.fill {diecast.scope = "layers.1.mlp.down_proj", diecast.functions = #functions0} ins(%18 : f32) outs(%27 : tensor<?x1024xf32>) -> tensor<?x1024xf32>
    %169 = linalg.matmul indexing_maps = [#map7, #map8, #map4] {diecast.scope = "layers.1.mlp.down_proj", diecast.functions = #functions0} ins(%167, %arg19 : tensor<?x2816xf32>, tensor<1024x2816xf32>) outs(%168 : tensor<?x1024xf32>) -> tensor<?x1024xf32>
    %170 = tensor.expand_shape %169 [[0, 1], [2]] output_shape [%1, %3, 1024] : tensor<?x1024xf32> into tensor<?x?x1024xf32>
    %171 = linalg.generic {indexing_maps = [#map5, #map5, #map5], iterator_types = #loops2, diecast.scope = "layers.1", diecast.functions = #functions0} ins(%152, %170 : tensor<?x?x1024xf32>, tensor<?x?x1024xf32>) outs(%16 : tensor<?x?x1024xf32>) {
    ^bb0(%in0: f32, %in1: f32, %out: f32):
      %v0 = arith.addf %in0, %in1 : f32
      linalg.yield %v0 : f32
    } -> tensor<?x?x1024xf32>
    %172 = linalg.fill {diecast.scope = "norm", diecast.functions = #functions2} ins(%18 : f32) outs(%19 : tensor<?x?xf32>) -> tensor<?x?xf32>
    %173 = linalg.generic {indexing_maps = [#map5, #map4], iterator_types = #loops3, diecast.scope = "norm", diecast.functions = #functions2} ins(%171 : tensor<?x?x1024xf32>) outs(%172 : tensor<?x?xf32>) {
    ^bb0(%in0: f32, %out: f32):
      %v0 = arith.mulf %in0, %in0 : f32
      %v1 = arith.addf %out, %v0 : f32
      linalg.yield %v1 : f32
    } -> tensor<?x?xf32>
    %174 = linalg.generic {indexing_maps = [#map3, #map3], iterator_types = #loops1, diecast.scope = "norm", diecast.functions = #functions2} ins(%173 : tensor<?x?xf32>) outs(%19 : tensor<?x?xf32>) {
    ^bb0(%in0: f32, %out: f32):
      %v0 = arith.constant 1024.0 : f32
      %v1 = arith.divf %in0, %v0 : f32
      linalg.yield %v1 : f32
    } -> tensor<?x?xf32>
    %175 = linalg.generic {indexing_maps = [#map3, #map3], iterator_types = #loops1, diecast.scope = "norm", diecast.functions = #functions2} ins(%174 : tensor<?x?xf32>) outs(%19 : tensor<?x?xf32>) {
    ^bb0(%in0: f32, %out: f32):
      %v0 = arith.constant 9.99999975e-06 : f32
      %v1 = arith.addf %in0, %v0 : f32
      %v2 = math.rsqrt %v1 : f32
      linalg.yield %v2 : f32
    } -> tensor<?x?xf32>
    %176 = linalg.generic {indexing_maps = [#map5, #map4, #map6, #map5], iterator_types = #loops2, diecast.scope = "norm", diecast.functions = #functions2} ins(%171, %175, %arg20 : tensor<?x?x1024xf32>, tensor<?x?xf32>, tensor<1024xf32>) outs(%16 : tensor<?x?x1024xf32>) {
    ^bb0(%in0: f32, %in1: f32, %in2: f32, %out: f32):
      %v0 = arith.mulf %in0, %in1 : f32
      %v1 = arith.mulf %v0, %in2 : f32
      linalg.yield %v1 : f32
    } -> tensor<?x?x1024xf32>
    %177 = tensor.collapse_shape %176 [[0, 1], [2]] : tensor<?x?x1024xf32> into tensor<?x1024xf32>
    %178 = tensor.empty(%26) : tensor<?x4096xf32>
    %179 = linalg.fill {diecast.scope = "lm_head", diecast.functions = #functions0} ins(%18 : f32) outs(%178 : tensor<?x4096xf32>) -> tensor<?x4096xf32>
    %180 = linalg.matmul indexing_maps = [#map7, #map8, #map4] {diecast.scope = "lm_head", diecast.functions = #functions0} ins(%177, %arg21 : tensor<?x1024xf32>, tensor<4096x1024xf32>) outs(%179 : tensor<?x4096xf32>) -> tensor<?x4096xf32>
    %181 = tensor.expand_shape %180 [[0, 1], [2]] output_shape [%1, %3, 4096] : tensor<?x4096xf32> into tensor<?x?x4096xf32>
    return %181 : tensor<?x?x4096xf32>
  }
}
