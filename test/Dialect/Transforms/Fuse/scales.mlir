// RUN: diecast-opt %s --split-input-file --diecast-import --diecast-apply-policy \
// RUN:   --diecast-layerwise-cast --diecast-shard --diecast-fuse | FileCheck %s

// Most of these multiply by one weight along each of its axes. The first use
// decides the channels, so the second sums across them.

// CHECK-LABEL: func.func @unscaled(
// CHECK: diecast.fused_gemm {{.*}} axis 0 {{.*}} !diecast.stored<256x256, fp8_e5m2>
// CHECK: diecast.fused_gemm {{.*}} axis 1 {{.*}} !diecast.stored<256x256, fp8_e5m2>
!t = tensor<256x256xf32>
module attributes {diecast.policy = "{version: 1, rules: [{kind: weight, storage: 'fp8_e5m2', compute: bf16}]}"} {
  func.func @unscaled(%x: !t, %w: !t {diecast.param = "w"}) -> !t {
    %z = arith.constant dense<0.0> : !t
    %y = linalg.matmul ins(%x, %w : !t, !t) outs(%z : !t) -> !t
    %r = linalg.matmul ins(%w, %y : !t, !t) outs(%z : !t) -> !t
    return %r : !t
  }
}

// -----

// CHECK-LABEL: func.func @tensor(
// CHECK: diecast.fused_gemm {{.*}} axis 0 {{.*}} !diecast.stored<256x256, fp8_e4m3:tensor>
// CHECK: diecast.fused_gemm {{.*}} axis 1 {{.*}} !diecast.stored<256x256, fp8_e4m3:tensor>
!t = tensor<256x256xf32>
module attributes {diecast.policy = "{version: 1, rules: [{kind: weight, storage: 'fp8_e4m3:tensor', compute: bf16}]}"} {
  func.func @tensor(%x: !t, %w: !t {diecast.param = "w"}) -> !t {
    %z = arith.constant dense<0.0> : !t
    %y = linalg.matmul ins(%x, %w : !t, !t) outs(%z : !t) -> !t
    %r = linalg.matmul ins(%w, %y : !t, !t) outs(%z : !t) -> !t
    return %r : !t
  }
}

// -----

// CHECK-LABEL: func.func @channel(
// CHECK: diecast.fused_gemm {{.*}} axis 0 {{.*}} !diecast.stored<256x256, fp8_e4m3:channel per 256x1>
// CHECK: diecast.fused_gemm {{.*}} axis 1 {{.*}} !diecast.stored<256x256, fp8_e4m3:channel per 256x1>
!t = tensor<256x256xf32>
module attributes {diecast.policy = "{version: 1, rules: [{kind: weight, storage: 'fp8_e4m3:channel', compute: bf16}]}"} {
  func.func @channel(%x: !t, %w: !t {diecast.param = "w"}) -> !t {
    %z = arith.constant dense<0.0> : !t
    %y = linalg.matmul ins(%x, %w : !t, !t) outs(%z : !t) -> !t
    %r = linalg.matmul ins(%w, %y : !t, !t) outs(%z : !t) -> !t
    return %r : !t
  }
}

// -----

// CHECK-LABEL: func.func @block(
// CHECK: diecast.fused_gemm {{.*}} axis 0 {{.*}} !diecast.stored<256x256, fp8_e4m3:block>
// CHECK: diecast.fused_gemm {{.*}} axis 1 {{.*}} !diecast.stored<256x256, fp8_e4m3:block>
!t = tensor<256x256xf32>
module attributes {diecast.policy = "{version: 1, rules: [{kind: weight, storage: 'fp8_e4m3:block', compute: bf16}]}"} {
  func.func @block(%x: !t, %w: !t {diecast.param = "w"}) -> !t {
    %z = arith.constant dense<0.0> : !t
    %y = linalg.matmul ins(%x, %w : !t, !t) outs(%z : !t) -> !t
    %r = linalg.matmul ins(%w, %y : !t, !t) outs(%z : !t) -> !t
    return %r : !t
  }
}

// -----

// Only a backward use gets column-wise data. A second forward one reads the
// first's, whose scales it would sum across.

// CHECK-LABEL: func.func @mx(
// CHECK: diecast.fused_gemm {{.*}} axis 0 {{.*}} !diecast.stored<256x256, mxfp8 per 32x1>
// CHECK: unfused = "its scale varies along the contraction"
!t = tensor<256x256xf32>
module attributes {diecast.policy = "{version: 1, rules: [{kind: weight, storage: 'mxfp8', compute: bf16}]}"} {
  func.func @mx(%x: !t, %w: !t {diecast.param = "w"}) -> !t {
    %z = arith.constant dense<0.0> : !t
    %y = linalg.matmul ins(%x, %w : !t, !t) outs(%z : !t) -> !t
    %r = linalg.matmul ins(%w, %y : !t, !t) outs(%z : !t) -> !t
    return %r : !t
  }
}

// -----

// A window must start where a scale group does.

// CHECK-LABEL: func.func @aligned_window(
// CHECK: diecast.fused_gemm {{.*}} axis 0 offsets [32, 0]
!t = tensor<4x4xf32>
module attributes {diecast.policy = "{version: 1, rules: [{kind: weight, storage: mxfp8, compute: bf16}]}"} {
  func.func @aligned_window(%x: tensor<4x32xf32>, %w: tensor<64x4xf32> {diecast.param = "w"}) -> !t {
    %z = arith.constant dense<0.0> : !t
    %rows = tensor.extract_slice %w[32, 0] [32, 4] [1, 1] : tensor<64x4xf32> to tensor<32x4xf32>
    %y = linalg.matmul ins(%x, %rows : tensor<4x32xf32>, tensor<32x4xf32>) outs(%z : !t) -> !t
    return %y : !t
  }
}

// -----

// CHECK-LABEL: func.func @shifted_window(
// CHECK: unfused = "its scale varies along the contraction"
!t = tensor<4x4xf32>
module attributes {diecast.policy = "{version: 1, rules: [{kind: weight, storage: mxfp8, compute: bf16}]}"} {
  func.func @shifted_window(%x: tensor<4x32xf32>, %w: tensor<64x4xf32> {diecast.param = "w"}) -> !t {
    %z = arith.constant dense<0.0> : !t
    %rows = tensor.extract_slice %w[16, 0] [32, 4] [1, 1] : tensor<64x4xf32> to tensor<32x4xf32>
    %y = linalg.matmul ins(%x, %rows : tensor<4x32xf32>, tensor<32x4xf32>) outs(%z : !t) -> !t
    return %y : !t
  }
}
