// RUN: diecast-opt %s --diecast-import \
// RUN:   "--diecast-apply-policy=text='{version: 1, rules: [{name: w, output: fp32}]}'" \
// RUN:   --diecast-layerwise-cast | FileCheck %s

// A wide output goes through views and elementwise ops into a result, but an
// explicit cast ends it.

// CHECK: -> (tensor<4xf32>, tensor<2x2xbf16>)
// CHECK-NOT: diecast.round {{.*}} -> tensor<2x2xf16>
// CHECK: math.exp %{{.*}} : f32
// CHECK: tensor.collapse_shape {{.*}} into tensor<4xf32>
// CHECK: arith.truncf %{{.*}} : f32 to bf16
!h = tensor<2x2xf16>
func.func @f(%x: !h, %w: !h {diecast.param = "w"}) -> (tensor<4xf16>, tensor<2x2xbf16>) {
  %z = arith.constant dense<0.0> : !h
  %y = linalg.matmul ins(%x, %w : !h, !h) outs(%z : !h) -> !h
  %e = math.exp %y : !h
  %flat = tensor.collapse_shape %e [[0, 1]] : !h into tensor<4xf16>
  %wide = arith.extf %e : !h to tensor<2x2xf32>
  %cast = arith.truncf %wide : tensor<2x2xf32> to tensor<2x2xbf16>
  return %flat, %cast : tensor<4xf16>, tensor<2x2xbf16>
}
