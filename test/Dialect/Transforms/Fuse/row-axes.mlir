// RUN: diecast-opt %s --split-input-file --diecast-import --diecast-apply-policy \
// RUN:   --diecast-layerwise-cast --diecast-shard --diecast-fuse | FileCheck %s

// Several leading axes of a weight may count the rows of its matrix.

// CHECK-LABEL: func.func @unit_axis(
// CHECK: diecast.fused_gemm {{.*}} axis 0 offsets [0, 0, 0] {{.*}} -> tensor<1x2x4xf32>
!y = tensor<1x2x4xf32>
func.func @unit_axis(%x: tensor<1x2x8xf32>, %w: tensor<1x8x4xf32> {diecast.param = "w"}) -> !y {
  %z = arith.constant dense<0.0> : !y
  %y = linalg.batch_matmul ins(%x, %w : tensor<1x2x8xf32>, tensor<1x8x4xf32>) outs(%z : !y) -> !y
  return %y : !y
}

// -----

// CHECK-LABEL: func.func @heads_to_features(
// CHECK: diecast.fused_gemm {{.*}} axis 0 offsets [0, 0, 0] {{.*}} : tensor<2x6xf32>, !diecast.stored<2x3x4, fp32>
!y = tensor<2x4xf32>
func.func @heads_to_features(%x: tensor<2x6xf32>, %w: tensor<2x3x4xf32> {diecast.param = "w"}) -> !y {
  %z = arith.constant dense<0.0> : !y
  %m = tensor.collapse_shape %w [[0, 1], [2]] : tensor<2x3x4xf32> into tensor<6x4xf32>
  %y = linalg.matmul ins(%x, %m : tensor<2x6xf32>, tensor<6x4xf32>) outs(%z : !y) -> !y
  return %y : !y
}

// -----

// Two offsets are preferred. The bias is added after the features are split into heads.

// CHECK-LABEL: func.func @features_to_heads(
// CHECK: %[[Y:.*]] = diecast.fused_gemm {{.*}} bias(%{{.*}} : tensor<6xf32>) axis 0 offsets [0, 0] compute
// CHECK: %[[HEADS:.*]] = tensor.expand_shape %[[Y]]
// CHECK: return %[[HEADS]]
!y = tensor<5x2x3xf32>
func.func @features_to_heads(%x: tensor<5x4xf32>, %w: tensor<4x2x3xf32> {diecast.param = "w"},
                             %b: tensor<2x3xf32> {diecast.param = "b"}, %e: !y) -> !y {
  %z = arith.constant dense<0.0> : tensor<5x6xf32>
  %m = tensor.collapse_shape %w [[0], [1, 2]] : tensor<4x2x3xf32> into tensor<4x6xf32>
  %s = linalg.matmul ins(%x, %m : tensor<5x4xf32>, tensor<4x6xf32>) outs(%z : tensor<5x6xf32>) -> tensor<5x6xf32>
  %heads = tensor.expand_shape %s [[0], [1, 2]] output_shape [5, 2, 3] : tensor<5x6xf32> into !y
  %all = linalg.broadcast ins(%b : tensor<2x3xf32>) outs(%e : !y) dimensions = [0]
  %y = arith.addf %heads, %all : !y
  return %y : !y
}

// -----

// An addend that every head shares is no vector of features.

// CHECK-LABEL: func.func @shared_by_heads(
// CHECK: diecast.fused_gemm %{{[^ ]*}}, %{{[^ ]*}} axis 0
// CHECK: arith.addf
!y = tensor<5x2x3xf32>
func.func @shared_by_heads(%x: tensor<5x4xf32>, %w: tensor<4x6xf32> {diecast.param = "w"},
                           %b: tensor<3xf32> {diecast.param = "b"}, %e: !y) -> !y {
  %z = arith.constant dense<0.0> : tensor<5x6xf32>
  %s = linalg.matmul ins(%x, %w : tensor<5x4xf32>, tensor<4x6xf32>) outs(%z : tensor<5x6xf32>) -> tensor<5x6xf32>
  %heads = tensor.expand_shape %s [[0], [1, 2]] output_shape [5, 2, 3] : tensor<5x6xf32> into !y
  %all = linalg.broadcast ins(%b : tensor<3xf32>) outs(%e : !y) dimensions = [0, 1]
  %y = arith.addf %heads, %all : !y
  return %y : !y
}

// -----

// A layer's scales need not line up with those of the layer before it.

// CHECK-LABEL: func.func @layer(
// CHECK: diecast.fused_gemm {{.*}} axis 0 offsets [2, 0, 0] {{.*}} !diecast.stored<3x40x4, mxfp8 per 1x32x1>
!y = tensor<2x4xf32>
module attributes {diecast.policy = "{version: 1, rules: [{kind: weight, storage: mxfp8}]}"} {
  func.func @layer(%x: tensor<2x40xf32>, %w: tensor<3x40x4xf32> {diecast.param = "w"}) -> !y {
    %z = arith.constant dense<0.0> : !y
    %m = tensor.extract_slice %w[2, 0, 0] [1, 40, 4] [1, 1, 1] : tensor<3x40x4xf32> to tensor<40x4xf32>
    %y = linalg.matmul ins(%x, %m : tensor<2x40xf32>, tensor<40x4xf32>) outs(%z : !y) -> !y
    return %y : !y
  }
}

// -----

// Each head has a group of 32 positions and one of 8.

// CHECK-LABEL: func.func @uneven_groups(
// CHECK: unfused = "its groups of scales are uneven along the rows or columns of the matrix that is multiplied"
!y = tensor<2x4xf32>
module attributes {diecast.policy = "{version: 1, rules: [{kind: weight, storage: mxfp8}]}"} {
  func.func @uneven_groups(%x: tensor<2x80xf32>, %w: tensor<2x40x4xf32> {diecast.param = "w"}) -> !y {
    %z = arith.constant dense<0.0> : !y
    %m = tensor.collapse_shape %w [[0, 1], [2]] : tensor<2x40x4xf32> into tensor<80x4xf32>
    %y = linalg.matmul ins(%x, %m : tensor<2x80xf32>, tensor<80x4xf32>) outs(%z : !y) -> !y
    return %y : !y
  }
}
