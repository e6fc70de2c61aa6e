// RUN: diecast-opt %s --allow-unregistered-dialect --diecast-import \
// RUN:   "--diecast-apply-policy=text='{version: 1, rules: [{module: fc, storage: fp8_e4m3, compute: bf16, math: fp32}]}'" \
// RUN:   --diecast-layerwise-cast --diecast-lower-to-linalg | FileCheck %s

// Ops of other dialects keep their attributes, types and regions, and see the
// graph's dtypes, whatever the policy chooses around them.

// CHECK: "other.global"() {name = "kept"}
// CHECK: %arg1: tensor<2x2xi8> {{.*}} %arg2: tensor<2x2xi8>
// CHECK: %[[HANDLE:.*]] = "other.open"() : () -> !other.handle
// CHECK: "other.mix"(%[[HANDLE]], %{{.*}}, %{{.*}}) ({
// CHECK-NEXT: ^bb0(%[[E:.*]]: f16):
// CHECK-NEXT: "other.yield"(%[[E]]) : (f16) -> ()
// CHECK-NEXT: }) {diecast.scope = "fc", mode = 3 : i64} : (!other.handle, tensor<2x2xf16>, tensor<2x2xf16>) -> tensor<2x2xf16>
// CHECK: "other.log"
!t = tensor<2x2xf16>
"other.global"() {name = "kept"} : () -> ()
func.func @f(%x: !t, %w: !t {diecast.param = "fc.weight"}, %g: !t {diecast.param = "fc.gain"}) -> !t {
  %z = arith.constant dense<0.0> : !t
  %h = "other.open"() : () -> !other.handle
  %y = linalg.matmul ins(%x, %w : !t, !t) outs(%z : !t) -> !t
  %r = "other.mix"(%h, %y, %g) ({
  ^bb0(%e: f16):
    "other.yield"(%e) : (f16) -> ()
  }) {diecast.scope = "fc", mode = 3} : (!other.handle, !t, !t) -> !t
  "other.log"(%r) : (!t) -> ()
  return %r : !t
}
