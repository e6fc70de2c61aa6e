// RUN: diecast-opt %s --split-input-file --diecast-lower-to-gpu=target=sm_90a | FileCheck %s --implicit-check-not=nvvm.mma.sync

// Both operands come by TMA, in boxes of [rows, bytes, pitch]. A third warpgroup copies.

// CHECK-LABEL: func.func @few_rows
// CHECK: llvm.func @gemm16_0({{.*}}diecast.input_box = array<i64: 16, 128, 256>, diecast.shard_box = array<i64: 128, 128, 128>
// CHECK-SAME: diecast.threads = 384
// CHECK: nvvm.mbarrier.init
// CHECK-NOT: nvvm.setmaxregister
// CHECK: nvvm.fence.proxy.acquire
// CHECK: nvvm.mbarrier.arrive.expect_tx
// CHECK-COUNT-3: nvvm.cp.async.bulk.tensor
// CHECK-COUNT-8: wgmma.mma_async.sync.aligned.m64n16k16.f32.bf16.bf16
// CHECK: wgmma.wait_group.sync.aligned 0;
func.func @few_rows(%x: tensor<1x128xbf16>, %w: !diecast.stored<128x128, fp8_e4m3>, %e: tensor<1x128xf32>) -> tensor<1x128xf32>
    attributes {diecast.stage = "diecast-schedule"} {
  %y = diecast.fused_gemm %x, %w axis 1 offsets [0, 0] compute bf16 output f32 into %e
      : tensor<1x128xbf16>, !diecast.stored<128x128, fp8_e4m3> -> tensor<1x128xf32>
  return %y : tensor<1x128xf32>
}

// -----

// The sums of 256 rows need the registers of the warps that copy.

// CHECK-LABEL: func.func @many_rows
// CHECK: nvvm.setmaxregister decrease 56
// CHECK: nvvm.setmaxregister increase 224
// CHECK: wgmma.mma_async.sync.aligned.m64n256k16.f32.f16.f16
func.func @many_rows(%x: tensor<256x64xf16>, %w: !diecast.stored<64x128, fp16>, %e: tensor<256x128xf32>) -> tensor<256x128xf32>
    attributes {diecast.stage = "diecast-schedule"} {
  %y = diecast.fused_gemm %x, %w axis 0 offsets [0, 0] compute f16 output f32 into %e
      : tensor<256x64xf16>, !diecast.stored<64x128, fp16> -> tensor<256x128xf32>
  return %y : tensor<256x128xf32>
}

// -----

// TMA cannot read rows that are not aligned. Threads copy them, and fence them for wgmma.

// CHECK-LABEL: func.func @unaligned
// CHECK-NOT: _box
// CHECK: nvvm.cp.async.mbarrier.arrive
// CHECK: nvvm.fence.proxy {kind = #nvvm.proxy_kind<async.shared>
// CHECK-NOT: nvvm.cp.async.bulk.tensor
// CHECK: wgmma.mma_async
func.func @unaligned(%x: tensor<1x7xbf16>, %w: !diecast.stored<3x7, bf16>, %e: tensor<1x3xf32>) -> tensor<1x3xf32>
    attributes {diecast.stage = "diecast-schedule"} {
  %y = diecast.fused_gemm %x, %w axis 1 offsets [0, 0] compute bf16 output f32 into %e
      : tensor<1x7xbf16>, !diecast.stored<3x7, bf16> -> tensor<1x3xf32>
  return %y : tensor<1x3xf32>
}

// -----

// The warps that multiply read scales straight from a shard, so they wait for it too.

// CHECK-LABEL: func.func @scale_groups
// CHECK: nvvm.nanosleep
// CHECK: llvm.intr.assume
// CHECK: nvvm.nanosleep
// CHECK: wgmma.mma_async
func.func @scale_groups(%x: tensor<1x64xbf16>, %w: !diecast.stored<64x64, mxfp8 per 1x32>, %e: tensor<1x64xf32>) -> tensor<1x64xf32>
    attributes {diecast.stage = "diecast-schedule"} {
  %y = diecast.fused_gemm %x, %w axis 1 offsets [0, 0] compute bf16 output f32 into %e
      : tensor<1x64xbf16>, !diecast.stored<64x64, mxfp8 per 1x32> -> tensor<1x64xf32>
  return %y : tensor<1x64xf32>
}
