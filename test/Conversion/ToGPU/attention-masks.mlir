// RUN: diecast-opt %s --split-input-file --diecast-lower-to-gpu=target=sm_80 | FileCheck %s

// A boolean mask is searched from both ends before any key is copied, and then read for each score.

// CHECK-LABEL: func.func @boolean
// CHECK: diecast.launch {{.*}} (%arg0, %arg1, %arg1, %arg2 :
// CHECK: %[[HIDDEN:.*]] = llvm.mlir.constant(0xFF800000 : f32)
// CHECK: llvm.load {{.*}} : !llvm.ptr<1> -> i8
// CHECK-COUNT-10: nvvm.shfl.sync bfly
// CHECK: nvvm.cp.async.shared.global
// CHECK: nvvm.mma.sync
// CHECK: llvm.load {{.*}} : !llvm.ptr<1> -> i8
// CHECK: llvm.select {{.*}}, %[[HIDDEN]] : i1, f32
func.func @boolean(%q: tensor<2x16xbf16>, %kv: tensor<64x16xbf16>, %mask: tensor<2x64xi1>) -> tensor<2x16xbf16>
    attributes {diecast.stage = "diecast-schedule"} {
  %e = tensor.empty() : tensor<2x16xbf16>
  %y = diecast.attention %q, %kv, %kv mask(%mask : tensor<2x64xi1>) layouts ["qd", "kd", "ke", "qe", "qk"]
      scale 0.25 compute bf16 scores f32 into %e : tensor<2x16xbf16>, tensor<64x16xbf16>, tensor<64x16xbf16> -> tensor<2x16xbf16>
  return %y : tensor<2x16xbf16>
}

// -----

// An additive mask meets scores that are scaled already, and its minus infinity hides even a NaN.

// CHECK-LABEL: func.func @additive
// CHECK: llvm.mlir.constant(2.500000e-01 : f32)
// CHECK: llvm.load {{.*}} : !llvm.ptr<1> -> f16
// CHECK: %[[SEEN:.*]] = llvm.fcmp "une"
// CHECK: %[[SUM:.*]] = llvm.fadd
// CHECK: llvm.select %[[SEEN]], %[[SUM]]
func.func @additive(%q: tensor<2x16xbf16>, %kv: tensor<64x16xbf16>, %mask: tensor<64xf16>) -> tensor<2x16xbf16>
    attributes {diecast.stage = "diecast-schedule"} {
  %e = tensor.empty() : tensor<2x16xbf16>
  %y = diecast.attention %q, %kv, %kv mask(%mask : tensor<64xf16>) layouts ["qd", "kd", "ke", "qe", "k"]
      scale 0.25 compute bf16 scores f32 into %e : tensor<2x16xbf16>, tensor<64x16xbf16>, tensor<64x16xbf16> -> tensor<2x16xbf16>
  return %y : tensor<2x16xbf16>
}

// -----

// The shift and the window are sizes of the launch, and their difference cannot overflow. With
// `safe`, a query that sees no key gives no NaN.

// CHECK-LABEL: func.func @band
// CHECK: diecast.launch {{.*}} sizes({{.*}}, %arg2, %arg3, %{{[^,]*}}) into
// CHECK-NOT: 0x7FC00000
// CHECK: llvm.intr.ssub.sat
// CHECK-NOT: 0x7FC00000
func.func @band(%q: tensor<2x16xbf16>, %kv: tensor<64x16xbf16>, %past: index, %width: index) -> tensor<2x16xbf16>
    attributes {diecast.stage = "diecast-schedule"} {
  %e = tensor.empty() : tensor<2x16xbf16>
  %y = diecast.attention %q, %kv, %kv layouts ["qd", "kd", "ke", "qe"]
      scale 0.25 compute bf16 scores f32 causal shift(%past) window(%width) safe into %e : tensor<2x16xbf16>, tensor<64x16xbf16>, tensor<64x16xbf16> -> tensor<2x16xbf16>
  return %y : tensor<2x16xbf16>
}

// -----

// CHECK-LABEL: func.func @unsafe
// CHECK: llvm.mlir.constant(0x7FC00000 : f32)
func.func @unsafe(%q: tensor<2x16xbf16>, %kv: tensor<64x16xbf16>) -> tensor<2x16xbf16>
    attributes {diecast.stage = "diecast-schedule"} {
  %e = tensor.empty() : tensor<2x16xbf16>
  %y = diecast.attention %q, %kv, %kv layouts ["qd", "kd", "ke", "qe"]
      scale 0.25 compute bf16 scores f32 causal into %e : tensor<2x16xbf16>, tensor<64x16xbf16>, tensor<64x16xbf16> -> tensor<2x16xbf16>
  return %y : tensor<2x16xbf16>
}
