// RUN: diecast-opt %s --split-input-file --diecast-lower-to-gpu=target=sm_90a | FileCheck %s --implicit-check-not=mma

// Tensor cores would cut fp32 to tf32, so even sm_90a multiplies and adds.

// CHECK-LABEL: func.func @plain
// CHECK: diecast.launch [@kernels::@gemm16_0]
// CHECK: nvvm.cp.async.shared.global
// CHECK-COUNT-32: llvm.intr.fma({{.*}} : (f32, f32, f32) -> f32
// CHECK-NOT: llvm.intr.fma
func.func @plain(%x: tensor<1x64xf32>, %w: !diecast.stored<64x64, fp32>, %e: tensor<1x64xf32>) -> tensor<1x64xf32>
    attributes {diecast.stage = "diecast-schedule"} {
  %y = diecast.fused_gemm %x, %w axis 1 offsets [0, 0] compute f32 output f32 into %e
      : tensor<1x64xf32>, !diecast.stored<64x64, fp32> -> tensor<1x64xf32>
  return %y : tensor<1x64xf32>
}

// -----

// Along the columns, 16-bit weights are read one at a time.

// CHECK-LABEL: func.func @halves
// CHECK: llvm.load {{.*}} : !llvm.ptr<3> -> i16
// CHECK: llvm.fpext {{.*}} : vector<2xf16> to vector<2xf32>
func.func @halves(%x: tensor<1x64xf32>, %w: !diecast.stored<64x64, fp16>, %e: tensor<1x64xf32>) -> tensor<1x64xf32>
    attributes {diecast.stage = "diecast-schedule"} {
  %y = diecast.fused_gemm %x, %w axis 0 offsets [0, 0] compute f32 output f32 into %e
      : tensor<1x64xf32>, !diecast.stored<64x64, fp16> -> tensor<1x64xf32>
  return %y : tensor<1x64xf32>
}

// -----

// A scaled weight that overflows stays finite. The largest float's bits are infinity's less 1.

// CHECK-LABEL: func.func @scale_groups
// CHECK: %[[INFINITY:.*]] = llvm.mlir.constant(2139095040 : i32)
// CHECK: nvvm.convert.f8x2.to.f16x2
// CHECK: llvm.icmp "eq" %{{.*}}, %[[INFINITY]]
// CHECK: %[[BITS:.*]] = llvm.sub
// CHECK-NEXT: %[[LARGEST:.*]] = llvm.bitcast %[[BITS]] : i32 to f32
// CHECK-NEXT: llvm.select %{{.*}}, %[[LARGEST]],
func.func @scale_groups(%x: tensor<1x64xf32>, %w: !diecast.stored<64x64, mxfp8 per 1x32>, %e: tensor<1x64xf32>) -> tensor<1x64xf32>
    attributes {diecast.stage = "diecast-schedule"} {
  %y = diecast.fused_gemm %x, %w axis 1 offsets [0, 0] compute f32 output f32 into %e
      : tensor<1x64xf32>, !diecast.stored<64x64, mxfp8 per 1x32> -> tensor<1x64xf32>
  return %y : tensor<1x64xf32>
}
