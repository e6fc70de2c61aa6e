// RUN: diecast-opt %s --split-input-file --diecast-import --diecast-apply-policy \
// RUN:   --diecast-layerwise-cast --diecast-shard | FileCheck %s

// A group has one reduce-scatter for each dtype, and each rank gets its rows in
// the storage format. A scalar stays whole.

// CHECK-LABEL: func.func @dtypes(
// CHECK-SAME: -> (!diecast.stored<4x4, fp32, shard> {diecast.grad = "a"}, !diecast.stored<4x4, fp32, shard> {diecast.grad = "b"}, !diecast.stored<[], fp32> {diecast.grad = "s"})
// CHECK: %[[WIDE:.*]] = diecast.reduce_start "." ["a", "s"] {{.*}} : tensor<4x4xf32>, tensor<f32>
// CHECK: %[[NARROW:.*]] = diecast.reduce_start "." ["b"] {{.*}} : tensor<4x4xbf16>
// CHECK: %[[MEANS:.*]]:2 = diecast.reduce_wait %[[WIDE]]
// CHECK: %[[B:.*]] = diecast.reduce_wait %[[NARROW]]
// CHECK: return %[[MEANS]]#0, %[[B]], %[[MEANS]]#1
!t = tensor<4x4xf32>
module attributes {diecast.policy = "{version: 1, rules: [{name: b, reduce: bf16}]}"} {
  func.func @dtypes(%d: !t, %ds: tensor<f32>, %a: !t {diecast.param = "a"}, %b: !t {diecast.param = "b"},
      %s: tensor<f32> {diecast.param = "s"}) -> (!t {diecast.grad = "a"}, !t {diecast.grad = "b"}, tensor<f32> {diecast.grad = "s"}) {
    return %d, %d, %ds : !t, !t, tensor<f32>
  }
}

// -----

// A group starts as soon as its gradients are complete, and is waited for when
// the next one's are. Those that are complete together go in the order of their names.

// CHECK-LABEL: func.func @order(
// CHECK: math.exp
// CHECK: %[[FIRST:.*]] = diecast.reduce_start "layers.2"
// CHECK: math.tanh
// CHECK: diecast.reduce_wait %[[FIRST]]
// CHECK-NEXT: diecast.reduce_start "layers.0"
// CHECK-NEXT: diecast.reduce_wait
// CHECK-NEXT: diecast.reduce_start "layers.1"
!t = tensor<4x4xf32>
func.func @order(%d: !t, %b: !t {diecast.param = "layers.1.w"}, %a: !t {diecast.param = "layers.0.w"},
    %c: !t {diecast.param = "layers.2.w"}, %untrained: !t {diecast.param = "layers.3.w"}) 
    -> (!t {diecast.grad = "layers.1.w"}, !t {diecast.grad = "layers.0.w"}, !t {diecast.grad = "layers.2.w"}) {
  %0 = math.exp %d : !t
  %1 = math.tanh %0 : !t
  return %1, %1, %0 : !t, !t, !t
}
