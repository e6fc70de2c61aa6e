// RUN: split-file %s %t
// RUN: diecast-opt %t/output.mlir --diecast-import --diecast-apply-policy=policy=%t/output.yaml \
// RUN:   --diecast-layerwise-cast | FileCheck %s --check-prefix=OUTPUT
// RUN: diecast-opt %t/math.mlir --diecast-import --diecast-apply-policy=policy=%t/math.yaml \
// RUN:   --diecast-layerwise-cast | FileCheck %s --check-prefix=MATH

// A wide output goes through views and elementwise ops into a result, but an
// explicit cast ends it.

// OUTPUT: -> (tensor<4xf32>, tensor<2x2xbf16>)
// OUTPUT-NOT: diecast.round {{.*}} -> tensor<2x2xf16>
// OUTPUT: math.exp %{{.*}} : f32
// OUTPUT: tensor.collapse_shape {{.*}} into tensor<4xf32>
// OUTPUT: arith.truncf %{{.*}} : f32 to bf16

// Selected ops run in fp32, and round once where the value leaves them.

// MATH: -> tensor<2xbf16>
// MATH: %[[PRODUCT:.*]] = linalg.generic
// MATH: arith.mulf {{.*}} : f32
// MATH: %[[SUM:.*]] = linalg.generic {{.*}} ins(%[[PRODUCT]], %arg0 : tensor<2xf32>, tensor<2xbf16>)
// MATH: arith.addf {{.*}} : f32
// MATH: diecast.round %[[SUM]] : tensor<2xf32> -> tensor<2xbf16>
// MATH: arith.negf %{{.*}} : bf16

//--- output.mlir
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
//--- output.yaml
{version: 1, rules: [{name: w, output: fp32}]}
//--- math.mlir
func.func @f(%x: tensor<2xbf16>) -> tensor<2xbf16> {
  %a = arith.mulf %x, %x {diecast.functions = ["rotate"]} : tensor<2xbf16>
  %b = arith.addf %a, %x {diecast.functions = ["rotate"]} : tensor<2xbf16>
  %c = arith.negf %b : tensor<2xbf16>
  return %c : tensor<2xbf16>
}
//--- math.yaml
{version: 1, rules: [{function: rotate, math: fp32}]}
