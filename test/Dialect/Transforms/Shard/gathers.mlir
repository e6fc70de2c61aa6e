// RUN: diecast-opt %s --diecast-import \
// RUN:   "--diecast-apply-policy=text='{version: 1, rules: [{module: layers.1, compute: bf16}]}'" \
// RUN:   --diecast-layerwise-cast --diecast-shard=ranks=4 | FileCheck %s

// Scalars, buffers and integers stay whole.
// CHECK: %arg1: !diecast.stored<2x2, fp32, shard>
// CHECK-SAME: %arg4: !diecast.stored<[], fp32> {
// CHECK-SAME: %arg5: !diecast.stored<2x2, fp32> {
// CHECK-SAME: %arg6: tensor<2xi64> {
// CHECK-SAME: diecast.ranks = 4

// A shard is cast before it is sent.
// CHECK: %[[NARROW:.*]] = diecast.encode %arg3 : {{.*}} -> !diecast.stored<2x2, bf16, shard>

// One gather for each block, and the next starts before this one's work.
// CHECK: %[[FIRST:.*]] = diecast.gather_start "layers.0" %arg1, %arg2
// CHECK: %[[WHOLE:.*]]:2 = diecast.gather_wait %[[FIRST]]
// CHECK: %[[SECOND:.*]] = diecast.gather_start "layers.1" %[[NARROW]]
// CHECK: diecast.cast weight %[[WHOLE]]#0 {unit = "layers.0.a"
// CHECK: diecast.cast weight %[[WHOLE]]#1 {unit = "layers.0.b"
// CHECK: diecast.release %[[FIRST]]
// CHECK: diecast.gather_wait %[[SECOND]]
// CHECK: diecast.release %[[SECOND]]
// CHECK-NOT: diecast.gather_start
!t = tensor<2x2xf32>
func.func @f(%x: !t, %a: !t {diecast.param = "layers.0.a.weight"},
             %b: !t {diecast.param = "layers.0.b.weight"},
             %c: !t {diecast.param = "layers.1.a.weight"},
             %s: tensor<f32> {diecast.param = "scale"},
             %m: !t {diecast.buffer = "mask"},
             %i: tensor<2xi64> {diecast.param = "order"}) -> (!t, tensor<f32>, !t) {
  %z = arith.constant dense<0.0> : !t
  %0 = linalg.matmul ins(%x, %a : !t, !t) outs(%z : !t) -> !t
  %1 = linalg.matmul ins(%0, %b : !t, !t) outs(%z : !t) -> !t
  %2 = linalg.matmul ins(%1, %c : !t, !t) outs(%z : !t) -> !t
  return %2, %s, %m : !t, tensor<f32>, !t
}
