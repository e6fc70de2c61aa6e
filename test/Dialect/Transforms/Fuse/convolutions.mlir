// RUN: diecast-opt %s --split-input-file --diecast-import --diecast-apply-policy \
// RUN:   --diecast-layerwise-cast --diecast-shard --diecast-fuse | FileCheck %s

// A 1x1 convolution with its channels last is a Linear as it stands.

// CHECK-LABEL: func.func @pointwise(
// CHECK-NOT: linalg.
// CHECK: %[[Y:.*]] = diecast.fused_gemm %arg0, {{.*}} axis 0 offsets [0, 0, 0, 0]
// CHECK: return %[[Y]]
!x = tensor<2x4x4x3xf32>
!w = tensor<1x1x3x5xf32>
!y = tensor<2x4x4x5xf32>
func.func @pointwise(%x: !x, %w: !w {diecast.param = "w"}) -> !y {
  %z = arith.constant dense<0.0> : !y
  %y = linalg.conv_2d_nhwc_hwcf ins(%x, %w : !x, !w) outs(%z : !y) -> !y
  return %y : !y
}

// -----

// Patches are copied into rows. The bias runs along the filters, wherever those are.

// CHECK-LABEL: func.func @patches(
// CHECK: %[[PATCHES:.*]] = linalg.generic {{.*}} ins(%arg0 : tensor<2x3x9xf32>) outs(%{{.*}} : tensor<2x2x3x4xf32>)
// CHECK: %[[ROWS:.*]] = tensor.collapse_shape %[[PATCHES]] {{.*}} into tensor<2x2x12xf32>
// CHECK: %[[Y:.*]] = diecast.fused_gemm %[[ROWS]], {{.*}} bias({{.*}}) axis 1 offsets [0, 0]
// CHECK: linalg.transpose ins(%[[Y]] : tensor<2x2x5xf32>)
!x = tensor<2x3x9xf32>
!w = tensor<5x3x4xf32>
!y = tensor<2x5x2xf32>
func.func @patches(%x: !x, %w: !w {diecast.param = "w"}, %b: tensor<5xf32> {diecast.param = "b"}, %e: !y) -> !y {
  %start = linalg.broadcast ins(%b : tensor<5xf32>) outs(%e : !y) dimensions = [0, 2]
  %y = linalg.conv_1d_ncw_fcw {strides = dense<4> : tensor<1xi64>} ins(%x, %w : !x, !w) outs(%start : !y) -> !y
  return %y : !y
}
