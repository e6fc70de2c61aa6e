// DEFINE: %{cast} = --diecast-layerwise-cast | FileCheck %s
// RUN: diecast-opt %s --diecast-import \
// RUN:   '--diecast-apply-policy=text="{version: 1, rules: [{module: ., math: fp32}]}"' \
// RUN:   %{cast} --check-prefix=WIDE --implicit-check-not=xbf16
// RUN: diecast-opt %s --diecast-import \
// RUN:   '--diecast-apply-policy=text="{version: 1, rules: [{module: m, math: fp32}]}"' \
// RUN:   %{cast} --check-prefix=NARROW

// Release 0.1.0 wrote these from this file, under the same two policies.
// RUN: diecast-opt %inputs/version1-returned-wide.mlirbc %{cast} --check-prefix=WIDE --implicit-check-not=xbf16
// RUN: diecast-opt %inputs/version1-returned-narrow.mlirbc %{cast} --check-prefix=NARROW

// `math` drops a parameter's narrowing only if it reaches the consumer too,
// which here is the return.

// WIDE: diecast.cast other {{.*}} -> tensor<4xf32>
// NARROW: diecast.round {{.*}} -> tensor<4xbf16>
module attributes {diecast.modules = {"." = ["Net"], m = ["M"]}} {
  func.func @f(%w: tensor<4xf32> {diecast.param = "w"}) -> tensor<4xf32> {
    %narrow = arith.truncf %w {diecast.scope = "m"} : tensor<4xf32> to tensor<4xbf16>
    %wide = arith.extf %narrow {diecast.scope = "m"} : tensor<4xbf16> to tensor<4xf32>
    return %wide : tensor<4xf32>
  }
}
