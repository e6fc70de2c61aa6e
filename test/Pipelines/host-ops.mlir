// DEFINE: %{opt} = diecast-opt %s --split-input-file --allow-unregistered-dialect
// DEFINE: %{policy} = policy=%t.yaml
// RUN: echo '{version: 1, rules: [{name: w, storage: bf16, compute: bf16, optional: true}, {module: "*", math: fp32}]}' > %t.yaml
// RUN: %{opt} --diecast-import --diecast-apply-policy="%{policy}" --diecast-layerwise-cast \
// RUN:   --diecast-shard --diecast-fuse 2> %t | FileCheck %s
// RUN: %{opt} --diecast-upstream-pipeline="%{policy}" 2> %t | mlir-opt --split-input-file --allow-unregistered-dialect -o %t
// RUN: %{opt} --diecast-pipeline --verify-diagnostics=only-expected -o %t

// What only a host can run passes up to diecast-fuse as it is, under a policy
// that reaches every op. The schedule refuses it.

// CHECK-LABEL: func.func @memrefs
// CHECK-SAME: %arg0: memref<4x4xbf16>, %arg1: index, %arg2: !other.handle
// CHECK-SAME: -> (memref<4x4xbf16>, !other.handle)
// CHECK: diecast.fused_gemm
// CHECK: linalg.fill ins(%{{.*}} : bf16) outs(%[[OUT:.*]] : memref<4x4xbf16>)
// CHECK-NEXT: linalg.matmul ins(%arg0, %{{.*}} : memref<4x4xbf16>, memref<4x4xbf16>) outs(%[[OUT]]
// CHECK-NEXT: linalg.softmax dimension(1) ins(%[[OUT]] : memref<4x4xbf16>)
// CHECK-NEXT: linalg.map { arith.addf }
// CHECK-NEXT: linalg.copy ins(%[[OUT]] : memref<4x4xbf16>) outs(%arg0
!t = tensor<4x4xbf16>
!m = memref<4x4xbf16>
// expected-error @+1 {{expected argument 0 to be a ranked tensor or a scalar of f32, bf16}}
func.func @memrefs(%m: !m, %n: index, %h: !other.handle, %w: !t {diecast.param = "w"}) -> (!m, !other.handle) {
  %x = bufferization.to_tensor %m restrict : !m to !t
  %z = arith.constant dense<0.0> : !t
  %y = linalg.matmul ins(%x, %w : !t, !t) outs(%z : !t) -> !t
  %b = bufferization.to_buffer %y : !t to !m
  %zero = arith.constant 0.0 : bf16
  %out = memref.alloc() : !m
  linalg.fill ins(%zero : bf16) outs(%out : !m)
  linalg.matmul ins(%m, %b : !m, !m) outs(%out : !m)
  linalg.softmax dimension(1) ins(%out : !m) outs(%out : !m)
  linalg.map {arith.addf} ins(%m, %m : !m, !m) outs(%out : !m)
  linalg.copy ins(%out : !m) outs(%m : !m)
  return %out, %h : !m, !other.handle
}

// -----

// CHECK-LABEL: func.func @unranked
// CHECK: %[[W:.*]] = diecast.cast other
// CHECK: %[[U:.*]] = tensor.cast %[[W]] : tensor<4xbf16> to tensor<*xbf16>
// CHECK: arith.addf %[[U]], %[[U]] : tensor<*xbf16>
// CHECK: tensor.reshape {{.*}} -> tensor<*xbf16>
// CHECK: call @print
func.func private @print(tensor<*xbf16>)
func.func @unranked(%shape: tensor<?xindex>, %w: tensor<4xbf16> {diecast.param = "w"}) {
  // expected-error @+1 {{unsupported op 'tensor.cast': expected ranked tensors, found 'tensor<*xbf16>'}}
  %u = tensor.cast %w : tensor<4xbf16> to tensor<*xbf16>
  %sum = arith.addf %u, %u : tensor<*xbf16>
  %r = tensor.reshape %sum(%shape) : (tensor<*xbf16>, tensor<?xindex>) -> tensor<*xbf16>
  call @print(%r) : (tensor<*xbf16>) -> ()
  return
}

// -----

// CHECK-LABEL: func.func @vectors
// CHECK-NEXT: arith.constant
// CHECK-NEXT: arith.addf {{.*}} : vector<4xbf16>
// expected-error @+1 {{expected result 0 to be a ranked tensor or a scalar}}
func.func @vectors() -> vector<4xbf16> {
  %v = arith.constant dense<1.0> : vector<4xbf16>
  %sum = arith.addf %v, %v : vector<4xbf16>
  return %sum : vector<4xbf16>
}

// -----

// CHECK-LABEL: func.func @rounding
// CHECK: arith.truncf %{{.*}} toward_zero : tensor<4x4xf32> to tensor<4x4xbf16>
// CHECK: arith.truncf %{{.*}} upward : f32 to bf16
// CHECK: iterator_types = ["parallel", "parallel", "reduction"]
!t = tensor<4x4xbf16>
!f = tensor<4x4xf32>
#id = affine_map<(i, j) -> (i, j)>
func.func @rounding(%x: !f, %w: !f {diecast.param = "w"}) -> !t {
  // expected-error @+1 {{unsupported rounding mode toward_zero; Diecast rounds to nearest even}}
  %a = arith.truncf %x toward_zero : !f to !t
  %z = arith.constant dense<0.0> : !t
  %b = linalg.generic {indexing_maps = [#id, #id], iterator_types = ["parallel", "parallel"]} ins(%w : !f) outs(%z : !t) {
  ^bb0(%in: f32, %out: bf16):
    %narrow = arith.truncf %in upward : f32 to bf16
    linalg.yield %narrow : bf16
  } -> !t
  %y = linalg.matmul ins(%a, %b : !t, !t) outs(%z : !t) -> !t
  return %y : !t
}

// -----

// CHECK-LABEL: func.func @regions
// CHECK: "other.graph"
// CHECK: ^bb1(
// CHECK: "other.end"
!t = tensor<4xbf16>
func.func @regions(%x: !t, %w: !t {diecast.param = "w"}) -> !t {
  // expected-error @+1 {{unsupported op 'other.graph'}}
  %r = "other.graph"() ({
    %sum = arith.addf %x, %w : !t
    "other.jump"(%sum)[^next] : (!t) -> ()
  ^next(%y: !t):
    "other.end"(%y) : (!t) -> ()
  }) : () -> !t
  return %r : !t
}

// -----

// CHECK-LABEL: func.func @external
// CHECK-NEXT: call @outside
func.func private @outside()
func.func @external() {
  // expected-error @+1 {{unsupported call: 'outside' is recursive or has no body}}
  call @outside() : () -> ()
  return
}

// -----

// A public helper that cannot be inlined, and has no work for a policy, is no entry.

// CHECK-LABEL: func.func @count(%arg0: i64) -> i64 {
// CHECK-LABEL: func.func @jump() {
// CHECK-LABEL: func.func @recursive
// CHECK-SAME: diecast.stage
// CHECK-NEXT: call @count
// CHECK-NEXT: call @jump
func.func @count(%n: i64) -> i64 {
  %r = call @count(%n) : (i64) -> i64
  return %r : i64
}
func.func @jump() {
  cf.br ^next
^next:
  return
}
func.func @recursive(%n: i64) -> i64 {
  // expected-error @+1 {{unsupported call: 'count' is recursive}}
  %r = call @count(%n) : (i64) -> i64
  call @jump() : () -> ()
  return %r : i64
}
