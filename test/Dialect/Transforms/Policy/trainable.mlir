// DEFINE: %{rule} =
// DEFINE: %{decide} = diecast-opt %s --diecast-import "--diecast-apply-policy=text='{version: 1, rules: [%{rule}]}'"

// A quantised storage passes over what trains, if the rule selects something that does not.

// REDEFINE: %{rule} = {kind: weight, storage: mxfp8}
// RUN: %{decide} 2>&1 | FileCheck %s --check-prefix=MIXED
// MIXED: warning: 'typed' does not train, since it comes in fp8_e4m3{{.*}} [frozen-storage]
// MIXED: diecast.param @base {{.*}} storage<mxfp8> {{.*}} frozen
// MIXED: diecast.param @adapter {{.*}} storage<fp32>
// MIXED: {diecast.grad = "adapter"}

// REDEFINE: %{rule} = {name: adapter, storage: mxfp8}
// RUN: not %{decide} 2>&1 | FileCheck %s --check-prefix=ONLY
// ONLY: error: a parameter that is stored in mxfp8 cannot train{{.*}} 'frozen: true'{{.*}} 'gather'

// REDEFINE: %{rule} = {kind: weight, storage: mxfp8}, {name: adapter, frozen: true}
// RUN: %{decide} | FileCheck %s --check-prefix=FROZEN --implicit-check-not=diecast.grad
// FROZEN: diecast.param @adapter {{.*}} storage<mxfp8> {{.*}} frozen
!t = tensor<32x32xf32>
func.func @step(%x: !t, %base: !t {diecast.param = "base"}, %adapter: !t {diecast.param = "adapter"},
                %typed: tensor<32x32xf8E4M3FN> {diecast.param = "typed"})
    -> (!t, !t {diecast.grad = "adapter"}, !t {diecast.grad = "typed"}) {
  %z = arith.constant dense<0.0> : !t
  %wide = arith.extf %typed : tensor<32x32xf8E4M3FN> to !t
  %0 = linalg.matmul ins(%x, %base : !t, !t) outs(%z : !t) -> !t
  %1 = linalg.matmul ins(%0, %adapter : !t, !t) outs(%z : !t) -> !t
  %2 = linalg.matmul ins(%1, %wide : !t, !t) outs(%z : !t) -> !t
  return %2, %0, %1 : !t, !t, !t
}
