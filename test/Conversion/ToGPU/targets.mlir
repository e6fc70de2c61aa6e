// What a target's row decides. One tile of features is split among all the blocks that the GPU
// holds at once, which follows from its multiprocessors and their shared memory.

// RUN: diecast-opt %s --diecast-lower-to-gpu=target=sm_80 | FileCheck %s -DCHIP=sm_80 -DPTX=81 -DBLOCKS=324 \
// RUN:   --check-prefixes=CHECK,FMA,MMA
// RUN: diecast-opt %s --diecast-lower-to-gpu=target=sm_86 | FileCheck %s -DCHIP=sm_86 -DPTX=81 -DBLOCKS=144 \
// RUN:   --check-prefixes=CHECK,FMA,MMA
// RUN: diecast-opt %s --diecast-lower-to-gpu=target=sm_89 | FileCheck %s -DCHIP=sm_89 -DPTX=81 -DBLOCKS=284 \
// RUN:   --check-prefixes=CHECK,CVT,MMA
// RUN: diecast-opt %s --diecast-lower-to-gpu=target=sm_90a | FileCheck %s -DCHIP=sm_90a -DPTX=83 -DBLOCKS=264 \
// RUN:   --check-prefixes=CHECK,CVT,WGMMA
// RUN: diecast-opt %s --diecast-lower-to-gpu=target=sm_100 | FileCheck %s -DCHIP=sm_100 -DPTX=86 -DBLOCKS=444 \
// RUN:   --check-prefixes=CHECK,CVT,MMA
// RUN: diecast-opt %s --diecast-lower-to-gpu=target=sm_120 | FileCheck %s -DCHIP=sm_120 -DPTX=87 -DBLOCKS=340 \
// RUN:   --check-prefixes=CHECK,CVT,MMA

// CHECK: %[[COUNT:.*]] = arith.constant [[BLOCKS]] : index
// CHECK: diecast.launch [@kernels::@gemm16_0] blocks(%[[COUNT]])
// CHECK: gpu.module @kernels [#nvvm.target<O = 3, chip = "[[CHIP]]", features = "+ptx[[PTX]]">]
// FMA: llvm.intr.fma({{.*}} -> vector<2xf16>
// CVT: nvvm.convert.f8x2.to.f16x2
// MMA: nvvm.mma.sync
// WGMMA: wgmma.mma_async
func.func @long_rows(%x: tensor<1x262144xf16>, %w: !diecast.stored<16x262144, fp8_e4m3>, %e: tensor<1x16xf32>) -> tensor<1x16xf32>
    attributes {diecast.stage = "diecast-schedule"} {
  %y = diecast.fused_gemm %x, %w axis 1 offsets [0, 0] compute f16 output f32 into %e
      : tensor<1x262144xf16>, !diecast.stored<16x262144, fp8_e4m3> -> tensor<1x16xf32>
  return %y : tensor<1x16xf32>
}

// RUN: not diecast-opt %s --diecast-lower-to-gpu=target=cpu 2>&1 | FileCheck %s --check-prefix=UNKNOWN
// UNKNOWN: error: expected one of the targets sm_80, sm_86, sm_89, sm_90a, sm_100, sm_120, found 'cpu'
