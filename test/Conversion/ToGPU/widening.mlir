// How each format's codes become operands of tensor cores. Only sm_89 has an instruction for it.

// RUN: diecast-opt %s --split-input-file --diecast-lower-to-gpu=target=sm_80 \
// RUN:   | FileCheck %s --check-prefixes=CHECK,SM80 --implicit-check-not=nvvm.convert
// RUN: diecast-opt %s --split-input-file --diecast-lower-to-gpu=target=sm_89 \
// RUN:   | FileCheck %s --check-prefixes=CHECK,SM89

// The factor 2^120, 0x7B80 in both halves, mends the bias of 7.

// CHECK-LABEL: func.func @e4m3
// SM80: llvm.mlir.constant(2072017792 : i32)
// SM80: llvm.intr.fma({{.*}} -> vector<2xbf16>
// SM89: nvvm.convert.f8x2.to.f16x2 {{.*}}f8E4M3FN
// SM89: llvm.fpext {{.*}} : vector<2xf16> to vector<2xf32>
// SM89: nvvm.prmt
// CHECK: nvvm.mma.sync
func.func @e4m3(%x: tensor<1x16xbf16>, %w: !diecast.stored<16x16, fp8_e4m3>, %e: tensor<1x16xf32>) -> tensor<1x16xf32>
    attributes {diecast.stage = "diecast-schedule"} {
  %y = diecast.fused_gemm %x, %w axis 1 offsets [0, 0] compute bf16 output f32 into %e
      : tensor<1x16xbf16>, !diecast.stored<16x16, fp8_e4m3> -> tensor<1x16xf32>
  return %y : tensor<1x16xf32>
}

// -----

// No chip converts the fnuz codes. In fp16 the factor is 2^7, 0x5800, for their bias of 8.

// CHECK-LABEL: func.func @e4m3fnuz
// CHECK-NOT: nvvm.convert
// CHECK: llvm.mlir.constant(1476417536 : i32)
// CHECK: llvm.intr.fma({{.*}} -> vector<2xf16>
// CHECK: nvvm.mma.sync
func.func @e4m3fnuz(%x: tensor<1x16xf16>, %w: !diecast.stored<16x16, fp8_e4m3fnuz>, %e: tensor<1x16xf32>) -> tensor<1x16xf32>
    attributes {diecast.stage = "diecast-schedule"} {
  %y = diecast.fused_gemm %x, %w axis 1 offsets [0, 0] compute f16 output f32 into %e
      : tensor<1x16xf16>, !diecast.stored<16x16, fp8_e4m3fnuz> -> tensor<1x16xf32>
  return %y : tensor<1x16xf32>
}

// -----

// An e5m2 code is the upper byte of an fp16, and a tensor's scale multiplies the finished sums.

// CHECK-LABEL: func.func @e5m2
// CHECK-NOT: {{nvvm.convert|llvm.intr.fma|llvm.fmul}}
// CHECK: nvvm.prmt
// CHECK-NOT: {{nvvm.convert|llvm.intr.fma|llvm.fmul}}
// CHECK-COUNT-16: nvvm.mma.sync
// CHECK: llvm.fmul
func.func @e5m2(%x: tensor<1x16xf16>, %w: !diecast.stored<16x16, fp8_e5m2:tensor>, %e: tensor<1x16xf32>) -> tensor<1x16xf32>
    attributes {diecast.stage = "diecast-schedule"} {
  %y = diecast.fused_gemm %x, %w axis 1 offsets [0, 0] compute f16 output f32 into %e
      : tensor<1x16xf16>, !diecast.stored<16x16, fp8_e5m2:tensor> -> tensor<1x16xf32>
  return %y : tensor<1x16xf32>
}

// -----

// An MX scale is a byte, which becomes an fp32's exponent and multiplies each weight.

// CHECK-LABEL: func.func @mxfp8
// CHECK: %[[MANTISSA:.*]] = llvm.mlir.constant(23 : i32)
// CHECK: llvm.load {{.*}} : !llvm.ptr<1> -> i8
// CHECK: llvm.shl {{.*}}, %[[MANTISSA]]
// CHECK: llvm.fmul
// CHECK: llvm.fptrunc {{.*}} : vector<2xf32> to vector<2xbf16>
// CHECK: nvvm.mma.sync
func.func @mxfp8(%x: tensor<1x64xbf16>, %w: !diecast.stored<16x64, mxfp8 per 1x32>, %e: tensor<1x16xf32>) -> tensor<1x16xf32>
    attributes {diecast.stage = "diecast-schedule"} {
  %y = diecast.fused_gemm %x, %w axis 1 offsets [0, 0] compute bf16 output f32 into %e
      : tensor<1x64xbf16>, !diecast.stored<16x64, mxfp8 per 1x32> -> tensor<1x16xf32>
  return %y : tensor<1x16xf32>
}

// -----

// A block's fp32 scale does so too.

// CHECK-LABEL: func.func @block
// CHECK: llvm.fmul
// CHECK: nvvm.mma.sync
func.func @block(%x: tensor<1x256xbf16>, %w: !diecast.stored<16x256, fp8_e4m3:block per 16x128>, %e: tensor<1x16xf32>) -> tensor<1x16xf32>
    attributes {diecast.stage = "diecast-schedule"} {
  %y = diecast.fused_gemm %x, %w axis 1 offsets [0, 0] compute bf16 output f32 into %e
      : tensor<1x256xbf16>, !diecast.stored<16x256, fp8_e4m3:block per 16x128> -> tensor<1x16xf32>
  return %y : tensor<1x16xf32>
}

// -----

// Summed along its channels, a weight has a scale for each position. Lanes pass them round.

// CHECK-LABEL: func.func @along_channels
// CHECK-COUNT-4: nvvm.shfl.sync idx
// CHECK: nvvm.ldmatrix {{.*}}layout = #nvvm.mma_layout<col>, num = 2
// CHECK: llvm.fmul
// CHECK: nvvm.mma.sync
func.func @along_channels(%x: tensor<1x16xbf16>, %w: !diecast.stored<16x16, fp8_e4m3:channel>, %e: tensor<1x16xf32>) -> tensor<1x16xf32>
    attributes {diecast.stage = "diecast-schedule"} {
  %y = diecast.fused_gemm %x, %w axis 0 offsets [0, 0] compute bf16 output f32 into %e
      : tensor<1x16xbf16>, !diecast.stored<16x16, fp8_e4m3:channel> -> tensor<1x16xf32>
  return %y : tensor<1x16xf32>
}

// -----

// CHECK-LABEL: func.func @fp16_to_bf16
// CHECK: nvvm.ldmatrix
// CHECK: llvm.fpext {{.*}} : vector<2xf16> to vector<2xf32>
// CHECK: llvm.fptrunc {{.*}} : vector<2xf32> to vector<2xbf16>
func.func @fp16_to_bf16(%x: tensor<1x16xbf16>, %w: !diecast.stored<16x16, fp16>, %e: tensor<1x16xf32>) -> tensor<1x16xf32>
    attributes {diecast.stage = "diecast-schedule"} {
  %y = diecast.fused_gemm %x, %w axis 1 offsets [0, 0] compute bf16 output f32 into %e
      : tensor<1x16xbf16>, !diecast.stored<16x16, fp16> -> tensor<1x16xf32>
  return %y : tensor<1x16xf32>
}

// -----

// CHECK-LABEL: func.func @bf16_to_fp16
// CHECK: nvvm.ldmatrix
// CHECK-NOT: llvm.fpext
// CHECK: llvm.fptrunc {{.*}} : vector<2xf32> to vector<2xf16>
func.func @bf16_to_fp16(%x: tensor<1x16xf16>, %w: !diecast.stored<16x16, bf16>, %e: tensor<1x16xf32>) -> tensor<1x16xf32>
    attributes {diecast.stage = "diecast-schedule"} {
  %y = diecast.fused_gemm %x, %w axis 1 offsets [0, 0] compute f16 output f32 into %e
      : tensor<1x16xf16>, !diecast.stored<16x16, bf16> -> tensor<1x16xf32>
  return %y : tensor<1x16xf32>
}

// -----

// CHECK-LABEL: func.func @fp32_rows
// CHECK: llvm.load {{.*}} : !llvm.ptr<3> -> vector<2xf32>
// CHECK: llvm.fptrunc {{.*}} : vector<2xf32> to vector<2xbf16>
func.func @fp32_rows(%x: tensor<1x16xbf16>, %w: !diecast.stored<16x16, fp32>, %e: tensor<1x16xf32>) -> tensor<1x16xf32>
    attributes {diecast.stage = "diecast-schedule"} {
  %y = diecast.fused_gemm %x, %w axis 1 offsets [0, 0] compute bf16 output f32 into %e
      : tensor<1x16xbf16>, !diecast.stored<16x16, fp32> -> tensor<1x16xf32>
  return %y : tensor<1x16xf32>
}

// -----

// CHECK-LABEL: func.func @fp32_columns
// CHECK-COUNT-2: llvm.load {{.*}} : !llvm.ptr<3> -> f32
// CHECK: llvm.fptrunc {{.*}} : vector<2xf32> to vector<2xbf16>
func.func @fp32_columns(%x: tensor<1x16xbf16>, %w: !diecast.stored<16x16, fp32>, %e: tensor<1x16xf32>) -> tensor<1x16xf32>
    attributes {diecast.stage = "diecast-schedule"} {
  %y = diecast.fused_gemm %x, %w axis 0 offsets [0, 0] compute bf16 output f32 into %e
      : tensor<1x16xbf16>, !diecast.stored<16x16, fp32> -> tensor<1x16xf32>
  return %y : tensor<1x16xf32>
}
