// RUN: diecast-opt %s --split-input-file --diecast-import --diecast-apply-policy \
// RUN:   --diecast-layerwise-cast --diecast-shard --diecast-fuse | FileCheck %s

// A bias may be a stretch of a larger tensor.

// CHECK-LABEL: func.func @part_of_bias(
// CHECK: %[[PART:.*]] = tensor.extract_slice %{{.*}}[4] [4] [1] : tensor<8xf32>
// CHECK: diecast.fused_gemm {{.*}} bias(%[[PART]] :
!t = tensor<4x4xf32>
func.func @part_of_bias(%x: !t, %w: !t {diecast.param = "w"}, %b: tensor<2x4xf32> {diecast.param = "b"}) -> !t {
  %z = arith.constant dense<0.0> : !t
  %y = linalg.matmul ins(%x, %w : !t, !t) outs(%z : !t) -> !t
  %row = tensor.extract_slice %b[1, 0] [1, 4] [1, 1] : tensor<2x4xf32> to tensor<4xf32>
  %all = linalg.broadcast ins(%row : tensor<4xf32>) outs(%z : !t) dimensions = [0]
  %r = arith.addf %y, %all : !t
  return %r : !t
}

// -----

// A bias along any other axis is added afterwards.

// CHECK-LABEL: func.func @bias_of_rows(
// CHECK: diecast.fused_gemm %arg0, %{{[^ ]*}} axis
// CHECK: arith.addf
!t = tensor<4x4xf32>
func.func @bias_of_rows(%x: !t, %w: !t {diecast.param = "w"}, %b: tensor<4xf32> {diecast.param = "b"}) -> !t {
  %z = arith.constant dense<0.0> : !t
  %y = linalg.matmul ins(%x, %w : !t, !t) outs(%z : !t) -> !t
  %all = linalg.broadcast ins(%b : tensor<4xf32>) outs(%z : !t) dimensions = [1]
  %r = arith.addf %y, %all : !t
  return %r : !t
}

// -----

// So is one that the model narrows.

// CHECK-LABEL: func.func @narrowed_bias(
// CHECK: diecast.fused_gemm %arg0, %{{[^ ]*}} axis
// CHECK: arith.addf
!t = tensor<4x4xf32>
func.func @narrowed_bias(%x: !t, %w: !t {diecast.param = "w"}, %b: tensor<4xf32> {diecast.param = "b"}) -> !t {
  %z = arith.constant dense<0.0> : !t
  %y = linalg.matmul ins(%x, %w : !t, !t) outs(%z : !t) -> !t
  %narrow = arith.truncf %b : tensor<4xf32> to tensor<4xbf16>
  %wide = arith.extf %narrow : tensor<4xbf16> to tensor<4xf32>
  %all = linalg.broadcast ins(%wide : tensor<4xf32>) outs(%z : !t) dimensions = [0]
  %r = arith.addf %y, %all : !t
  return %r : !t
}

// -----

// A residual is no bias.

// CHECK-LABEL: func.func @residual(
// CHECK: diecast.fused_gemm %arg0, %{{[^ ]*}} axis
// CHECK: arith.addf
!t = tensor<4x4xf32>
func.func @residual(%x: !t, %w: !t {diecast.param = "w"}) -> !t {
  %z = arith.constant dense<0.0> : !t
  %y = linalg.matmul ins(%x, %w : !t, !t) outs(%z : !t) -> !t
  %r = arith.addf %y, %x : !t
  return %r : !t
}

// -----

// CHECK-LABEL: func.func @scalar_bias(
// CHECK: tensor.expand_shape {{.*}} tensor<f32> into tensor<1xf32>
// CHECK: diecast.fused_gemm {{.*}} bias({{.*}} : tensor<1xf32>)
!t = tensor<4x4xf32>
!c = tensor<4x1xf32>
func.func @scalar_bias(%x: !t, %w: !c {diecast.param = "w"}, %b: tensor<f32> {diecast.param = "b"}) -> !c {
  %e = tensor.empty() : !c
  %all = linalg.broadcast ins(%b : tensor<f32>) outs(%e : !c) dimensions = [0, 1]
  %y = linalg.matmul ins(%x, %w : !t, !c) outs(%all : !c) -> !c
  return %y : !c
}

// -----

// A reshape that keeps the last axis moves behind the bias and the rounding.

// CHECK-LABEL: func.func @reshaped(
// CHECK: %[[Y:.*]] = diecast.fused_gemm {{.*}} bias({{.*}} compute bf16 output bf16 {{.*}} -> tensor<4x4xf32>
// CHECK-NOT: diecast.round
// CHECK: tensor.expand_shape %[[Y]]
!t = tensor<4x4xf32>
!r = tensor<2x2x4xf32>
module attributes {diecast.policy = "{version: 1, rules: [{kind: weight, compute: bf16}]}"} {
  func.func @reshaped(%x: !t, %w: !t {diecast.param = "w"}, %b: tensor<4xf32> {diecast.param = "b"}) -> !r {
    %z = arith.constant dense<0.0> : !t
    %y = linalg.matmul ins(%x, %w : !t, !t) outs(%z : !t) -> !t
    %split = tensor.expand_shape %y [[0, 1], [2]] output_shape [2, 2, 4] : !t into !r
    %all = linalg.broadcast ins(%b : tensor<4xf32>) outs(%split : !r) dimensions = [0, 1]
    %r = arith.addf %split, %all : !r
    return %r : !r
  }
}

// -----

// One that changes it ends the fused op.

// CHECK-LABEL: func.func @flattened(
// CHECK: diecast.fused_gemm %arg0, %{{[^ ]*}} axis
// CHECK: tensor.collapse_shape
// CHECK: arith.addf
!t = tensor<4x4xf32>
func.func @flattened(%x: !t, %w: !t {diecast.param = "w"}, %b: tensor<16xf32> {diecast.param = "b"}) -> tensor<16xf32> {
  %z = arith.constant dense<0.0> : !t
  %y = linalg.matmul ins(%x, %w : !t, !t) outs(%z : !t) -> !t
  %flat = tensor.collapse_shape %y [[0, 1]] : !t into tensor<16xf32>
  %r = arith.addf %flat, %b : tensor<16xf32>
  return %r : tensor<16xf32>
}

// -----

// Nothing moves out of a region, where it might not run.

// CHECK-LABEL: func.func @bias_in_branch(
// CHECK: diecast.fused_gemm %arg0, %{{[^ ]*}} axis
// CHECK: scf.if
// CHECK: arith.addf
!t = tensor<4x4xf32>
func.func @bias_in_branch(%x: !t, %w: !t {diecast.param = "w"}, %b: !t {diecast.param = "b"}, %c: tensor<i1>) -> !t {
  %z = arith.constant dense<0.0> : !t
  %y = linalg.matmul ins(%x, %w : !t, !t) outs(%z : !t) -> !t
  %if = tensor.extract %c[] : tensor<i1>
  %r = scf.if %if -> !t {
    %sum = arith.addf %y, %b : !t
    scf.yield %sum : !t
  } else {
    scf.yield %x : !t
  }
  return %r : !t
}
