// RUN: diecast-opt %s --split-input-file --diecast-import --diecast-apply-policy | FileCheck %s

// A rule reaches a tensor that nothing reads. One that is fp8 in its checkpoint
// stays so, and an integer has no formats.

// CHECK: diecast.param @unread : {{.*}} storage<bf16>
// CHECK: diecast.param @saved : {{.*}} storage<fp8_e5m2>
// CHECK: diecast.param @count : tensor<i64> channels []{{$}}
module attributes {diecast.policy = "{version: 1, rules: [{name: unread, storage: bf16}]}"} {
  func.func @f(%a: tensor<4xf32> {diecast.param = "unread"},
               %b: tensor<4xf32> {diecast.param = "saved", diecast.format = "fp8_e5m2"},
               %c: tensor<i64> {diecast.buffer = "count"}) {
    return
  }
}

// -----

// A backward use that shares a scope with no forward use follows the first one
// of its kind.

// CHECK: diecast.use 0 other %arg1 compute f32
// CHECK: diecast.use 1 weight %arg1 compute bf16
// CHECK: diecast.use 2 weight %arg1 compute f16
// CHECK: diecast.use 3 weight %arg1 compute bf16
!t = tensor<4x4xf32>
module attributes {diecast.policy = "{version: 1, rules: [{module: a, compute: bf16}, {module: b, compute: fp16}]}"} {
  func.func @f(%x: !t, %w: !t {diecast.param = "w"}) -> (!t, !t {diecast.grad = "w"}) {
    %z = arith.constant dense<0.0> : !t
    %h = arith.addf %x, %w : !t
    %a = linalg.matmul {diecast.scope = "a"} ins(%h, %w : !t, !t) outs(%z : !t) -> !t
    %b = linalg.matmul {diecast.scope = "b"} ins(%a, %w : !t, !t) outs(%z : !t) -> !t
    %d = linalg.matmul ins(%b, %w : !t, !t) outs(%z : !t) -> !t
    return %b, %d : !t, !t
  }
}
