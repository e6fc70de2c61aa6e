// DEFINE: %{decide} = diecast-opt %s --split-input-file --diecast-import \
// DEFINE:   '--diecast-apply-policy=text="{version: 1, rules: [{module: m, math: fp32, optional: true}]}"'
// RUN: %{decide} --diecast-layerwise-cast | FileCheck %s
// RUN: %{decide} --canonicalize --linalg-fuse-elementwise-ops --diecast-layerwise-cast | FileCheck %s

// Upstream's folds leave each rounding where the graph and the policy put it.

// CHECK-LABEL: @fast_math_casts
// CHECK: arith.truncf %{{[a-z0-9_]+}} : f32 to bf16
// CHECK: arith.extf %{{[a-z0-9_]+}} : bf16 to f32
func.func @fast_math_casts(%x: tensor<4xf32>) -> tensor<4xf32> {
  %y = linalg.map ins(%x : tensor<4xf32>) outs(%x : tensor<4xf32>) (%a: f32, %old: f32) {
    %narrow = arith.truncf %a fastmath<contract> : f32 to bf16
    %wide = arith.extf %narrow fastmath<contract> : bf16 to f32
    linalg.yield %wide : f32
  }
  return %y : tensor<4xf32>
}

// -----

// In bf16 the quotient would be 0.334.
// CHECK-LABEL: @constants
// CHECK: arith.divf {{.*}} : f32
// CHECK: arith.subf {{.*}} : f32
module attributes {diecast.modules = {m = ["M"]}} {
  func.func @constants(%x: tensor<4xbf16>) -> tensor<4xbf16> {
    %one = arith.constant dense<1.0> : tensor<4xbf16>
    %three = arith.constant dense<3.0> : tensor<4xbf16>
    %third = arith.divf %one, %three {diecast.scope = "m"} : tensor<4xbf16>
    %y = arith.subf %x, %third {diecast.scope = "m"} : tensor<4xbf16>
    return %y : tensor<4xbf16>
  }
}

// -----

// CHECK-LABEL: @fill
// CHECK: %[[ROOT:.*]] = math.sqrt {{.*}} : f32
// CHECK: %[[ROUNDED:.*]] = diecast.round %[[ROOT]] : f32 -> bf16
// CHECK: linalg.fill {{.*}}ins(%[[ROUNDED]] : bf16)
module attributes {diecast.modules = {m = ["M"]}} {
  func.func @fill(%x: tensor<4xbf16>, %s: tensor<bf16>) -> tensor<4xbf16> {
    %a = tensor.extract %s[] : tensor<bf16>
    %root = math.sqrt %a {diecast.scope = "m"} : bf16
    %all = linalg.fill ins(%root : bf16) outs(%x : tensor<4xbf16>) -> tensor<4xbf16>
    %y = arith.subf %x, %all {diecast.scope = "m"} : tensor<4xbf16>
    return %y : tensor<4xbf16>
  }
}
