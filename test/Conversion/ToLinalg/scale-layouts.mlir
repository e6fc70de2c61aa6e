// RUN: diecast-opt %s --diecast-lower-to-linalg | FileCheck %s

// A layout is a generic with a loop for each of its digits. Where the padded
// grid has no scale, it gives the layout's padding.

diecast.param @w : tensor<6x64xf32> channels [0] storage<mxfp8> gather<mxfp8> reduce<fp32> wire<mxfp8>

// CHECK-LABEL: func.func @layouts
// CHECK-SAME: %[[S:[^ :]*]]: tensor<6x2xi8> {diecast.scales = "w"}
func.func @layouts(%w: !diecast.stored<6x64, mxfp8> {diecast.param = "w"})
    -> (tensor<128x4xi8>, tensor<6x2xi8>, tensor<8x4xi8>)
    attributes {diecast.stage = "diecast-layerwise-cast"} {
  // CHECK: tensor.collapse_shape %[[S]]
  // CHECK: linalg.generic {{.*}} : tensor<1x1x1x32x4x4xi8>)
  // CHECK: arith.cmpi ult, %{{.*}}, %c6
  // CHECK: arith.cmpi ult, %{{.*}}, %c2
  // CHECK: arith.select %{{.*}}, %{{.*}}, %c0_i8
  // CHECK: %[[CUDA:.*]] = tensor.expand_shape {{.*}} into tensor<128x4xi8>
  %cuda = diecast.scales %w layout "cuda" : !diecast.stored<6x64, mxfp8> -> tensor<128x4xi8>
  // CHECK: linalg.generic {{.*}} : tensor<1x6x2xi8>)
  // CHECK: %[[HIP:.*]] = tensor.expand_shape {{.*}} into tensor<6x2xi8>
  %hip = diecast.scales %w layout "hip" : !diecast.stored<6x64, mxfp8> -> tensor<6x2xi8>
  // CHECK: linalg.generic {{.*}} : tensor<1x1x8x4xi8>)
  // CHECK: arith.select %{{.*}}, %{{.*}}, %c127_i8
  // CHECK: %[[GFX:.*]] = tensor.expand_shape {{.*}} into tensor<8x4xi8>
  %gfx = diecast.scales %w layout "gfx1250" : !diecast.stored<6x64, mxfp8> -> tensor<8x4xi8>
  // CHECK: return %[[CUDA]], %[[HIP]], %[[GFX]]
  return %cuda, %hip, %gfx : tensor<128x4xi8>, tensor<6x2xi8>, tensor<8x4xi8>
}
