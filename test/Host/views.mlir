// DEFINE: %{passes} = diecast-import,diecast-apply-policy,diecast-layerwise-cast,diecast-shard,diecast-fuse
// RUN: diecast-opt %s --load-dialect-plugin=%host --split-input-file --verify-diagnostics \
// RUN:   --pass-pipeline="builtin.module(%{passes})" | FileCheck %s
// RUN: mlir-opt %s --load-dialect-plugin=%host --load-pass-plugin=%plugin --split-input-file \
// RUN:   --verify-diagnostics --pass-pipeline="builtin.module(%{passes})" | FileCheck %s

// A Linear that is written in a host's ops gets its channels, dtypes and bias,
// and fuses whole.

// CHECK: diecast.param @w : tensor<6x4xf32> channels [0] storage<fp8_e4m3:channel>
// CHECK-NOT: "host.
// CHECK: diecast.fused_gemm %arg0, {{.*}} bias({{.*}} axis 1 offsets [0, 0] compute bf16 output bf16
// CHECK-NOT: "host.
// CHECK: return
module attributes {diecast.policy = "{version: 1, rules: [{module: fc, kind: weight, storage: 'fp8_e4m3:channel', compute: bf16}]}"} {
  func.func @linear(%x: tensor<2x4xf32>, %w: tensor<6x4xf32> {diecast.param = "w"},
                    %b: tensor<6xf32> {diecast.param = "b"}) -> tensor<2x6xf32> {
    %wt = "host.flip"(%w) : (tensor<6x4xf32>) -> tensor<4x6xf32>
    %y = "host.dot"(%x, %wt) {diecast.scope = "fc"} : (tensor<2x4xf32>, tensor<4x6xf32>) -> tensor<2x6xf32>
    %all = linalg.broadcast ins(%b : tensor<6xf32>) outs(%y : tensor<2x6xf32>) dimensions = [0]
    %r = arith.addf %y, %all : tensor<2x6xf32>
    return %r : tensor<2x6xf32>
  }
}

// -----

// A view without strides does not fuse, and runs in the weight's compute dtype.
// One that keeps every element lies before the bias and the one rounding.

// CHECK-LABEL: func.func @unfused
// CHECK: diecast.cast weight {{.*}}unfused = "strides cannot describe
// CHECK: "host.shuffle"{{.*}} : (tensor<4x4xbf16>) -> tensor<4x4xbf16>
// CHECK: %[[SUM:.*]] = linalg.matmul
// CHECK: "host.flip"(%[[SUM]])
// CHECK: diecast.cast bias
!t = tensor<4x4xf32>
module attributes {diecast.policy = "{version: 1, rules: [{kind: weight, compute: bf16}]}"} {
  func.func @unfused(%x: !t, %w: !t {diecast.param = "w"}, %b: !t {diecast.param = "b"}) -> !t {
    %s = "host.shuffle"(%w) : (!t) -> !t
    %y = "host.dot"(%x, %s) : (!t, !t) -> !t
    %f = "host.flip"(%y) : (!t) -> !t
    %r = arith.addf %f, %b : !t
    return %r : !t
  }
}

// -----

// A result that the policy keeps in fp32 stays so through a view.

// CHECK-LABEL: func.func @wide
// CHECK-SAME: -> tensor<4x4xf32>
// CHECK: %[[Y:.*]] = diecast.fused_gemm {{.*}} output f32
// CHECK: %[[R:.*]] = "host.shuffle"(%[[Y]]) : (tensor<4x4xf32>) -> tensor<4x4xf32>
// CHECK: return %[[R]]
!t = tensor<4x4xbf16>
module attributes {diecast.policy = "{version: 1, rules: [{kind: weight, output: fp32}]}"} {
  func.func @wide(%x: !t, %w: !t {diecast.param = "w"}) -> !t {
    %y = "host.dot"(%x, %w) : (!t, !t) -> !t
    %r = "host.shuffle"(%y) : (!t) -> !t
    return %r : !t
  }
}

// -----

// A contraction that builds nothing stays.

// CHECK-LABEL: func.func @declines
// CHECK: "host.dot"(%arg0, %arg1)
!t = tensor<4x4xi32>
func.func @declines(%x: !t, %w: !t {diecast.param = "w"}) -> !t {
  %y = "host.dot"(%x, %w) : (!t, !t) -> !t
  return %y : !t
}

// -----

!t = tensor<4x4xf64>
func.func @f64(%x: !t) -> !t {
  // expected-error @+1 {{'host.dot' says that it is a contraction, so expected it to build a linalg op that sums products of f32, bf16 or f16}}
  %y = "host.dot"(%x, %x) : (!t, !t) -> !t
  return %y : !t
}

// -----

func.func @other_dtype(%x: tensor<4xf32>) {
  // expected-error @+1 {{'host.flip' says that it is a view, so expected no side effects, and one result}}
  %y = "host.flip"(%x) : (tensor<4xf32>) -> tensor<4xi32>
  return
}

// -----

func.func @no_source() {
  // expected-error @+1 {{'host.flip' says that it is a view}}
  %y = "host.flip"() : () -> tensor<4xf32>
  return
}
