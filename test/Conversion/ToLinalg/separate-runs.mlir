// DEFINE: %{lower} = diecast-opt %s \
// DEFINE:   '--diecast-upstream-pipeline=entry=a text="{version: 1, rules: [{name: w, storage: fp8_e4m3}]}"'
// RUN: %{lower} '--diecast-upstream-pipeline=entry=b text="{version: 1, rules: [{name: w, storage: fp8_e4m3}]}"' \
// RUN:   | FileCheck %s
// RUN: %{lower} '--diecast-upstream-pipeline=entry=b text="{version: 1, rules: [{name: w, storage: fp8_e5m2}]}"' \
// RUN:   --verify-diagnostics

// Both formats are passed as i8, so the types alone would not tell a caller.

// CHECK-COUNT-2: tensor<2xi8> {diecast.data = "w", diecast.format = "fp8_e4m3"}
!t = tensor<2xf32>
func.func @a(%w: !t {diecast.param = "w"}) -> !t { return %w : !t }
// expected-error @+1 {{functions 'a' and 'b' share "w", but take it in different formats}}
func.func @b(%w: !t {diecast.param = "w"}) -> !t { return %w : !t }
