// RUN: diecast-opt %s --split-input-file --diecast-lower-to-gpu=target=sm_80 | FileCheck %s

// Dynamic rows get a kernel for each tile, and a check that they fit 32 bits.

// CHECK-LABEL: func.func @any_rows
// CHECK: cf.assert {{.*}} "a GPU multiplies matrices of up to 536866816 rows and columns"
// CHECK: diecast.launch [@kernels::@gemm16_0, @kernels::@gemm64_0, @kernels::@gemm128_0]
// CHECK: llvm.func @gemm16_0({{.*}}diecast.failures = ["a shard of the weight did not arrive in time"]
// CHECK-SAME: diecast.shared_bytes = 40960 : i64, diecast.threads = 128 : i64, nvvm.kernel, nvvm.minctasm = 3
// CHECK: nvvm.nanosleep
// CHECK: nvvm.cp.async.shared.global
// CHECK: nvvm.cp.async.wait.group 2
// CHECK: nvvm.barrier
// CHECK-COUNT-8: nvvm.mma.sync {{.*}}multiplicandAPtxType = #nvvm.mma_type<bf16>{{.*}}#nvvm.shape<m = 16, n = 8, k = 16>
// CHECK-NOT: nvvm.mma.sync
// CHECK: llvm.func @gemm64_0
func.func @any_rows(%x: tensor<?x64xbf16>, %w: !diecast.stored<64x64, bf16>, %e: tensor<?x64xf32>) -> tensor<?x64xf32>
    attributes {diecast.stage = "diecast-schedule"} {
  %y = diecast.fused_gemm %x, %w axis 1 offsets [0, 0] compute bf16 output f32 into %e
      : tensor<?x64xbf16>, !diecast.stored<64x64, bf16> -> tensor<?x64xf32>
  return %y : tensor<?x64xf32>
}

// -----

// One tile cannot fill the GPU, so 4 blocks share the contraction. Each leaves 16 x 64 partial
// sums, and the last to take a ticket adds them.

// CHECK-LABEL: func.func @split
// CHECK-DAG: %[[FOUR:.*]] = arith.constant 4 : index
// CHECK-DAG: %[[READS:.*]] = arith.constant 65536 : index
// CHECK: diecast.launch [@kernels::@gemm16_0] blocks(%[[FOUR]]) {{.*}} reading(%[[READS]] of %arg1 {{.*}} tensor<4096xf32>
// CHECK: nvvm.mma.sync {{.*}}: (vector<2xf16>, vector<2xf16>, f32)
// CHECK: llvm.fence syncscope("device") acq_rel
// CHECK: llvm.atomicrmw uinc_wrap
func.func @split(%x: tensor<1x1024xf16>, %w: !diecast.stored<64x1024, fp16>, %e: tensor<1x64xf32>) -> tensor<1x64xf32>
    attributes {diecast.stage = "diecast-schedule"} {
  %y = diecast.fused_gemm %x, %w axis 1 offsets [0, 0] compute f16 output f32 into %e
      : tensor<1x1024xf16>, !diecast.stored<64x1024, fp16> -> tensor<1x64xf32>
  return %y : tensor<1x64xf32>
}

// -----

// Rows of 14 bytes are not aligned, so both operands go through registers, an element at a time.

// CHECK-LABEL: func.func @unaligned
// CHECK-NOT: nvvm.cp.async.shared.global
// CHECK: llvm.load {{.*}} : !llvm.ptr<1> -> i16
// CHECK-NOT: nvvm.cp.async.shared.global
// CHECK: nvvm.mma.sync
func.func @unaligned(%x: tensor<1x7xbf16>, %w: !diecast.stored<3x7, bf16>, %e: tensor<1x3xf32>) -> tensor<1x3xf32>
    attributes {diecast.stage = "diecast-schedule"} {
  %y = diecast.fused_gemm %x, %w axis 1 offsets [0, 0] compute bf16 output f32 into %e
      : tensor<1x7xbf16>, !diecast.stored<3x7, bf16> -> tensor<1x3xf32>
  return %y : tensor<1x3xf32>
}

// -----

// A weight that is laid out [k, n] is transposed as its fragments are loaded.

// CHECK-LABEL: func.func @columns
// CHECK: nvvm.ldmatrix {{.*}}layout = #nvvm.mma_layout<col>
func.func @columns(%x: tensor<1x64xbf16>, %w: !diecast.stored<64x64, bf16>, %e: tensor<1x64xf32>) -> tensor<1x64xf32>
    attributes {diecast.stage = "diecast-schedule"} {
  %y = diecast.fused_gemm %x, %w axis 0 offsets [0, 0] compute bf16 output f32 into %e
      : tensor<1x64xbf16>, !diecast.stored<64x64, bf16> -> tensor<1x64xf32>
  return %y : tensor<1x64xf32>
}

// -----

// A product with no features has nothing to launch.

// CHECK-LABEL: func.func @no_features
// CHECK: diecast.launch [] blocks()
func.func @no_features(%x: tensor<1x64xbf16>, %w: !diecast.stored<64x64, bf16>, %e: tensor<1x0xf32>) -> tensor<1x0xf32>
    attributes {diecast.stage = "diecast-schedule"} {
  %y = diecast.fused_gemm %x, %w axis 1 offsets [0, 0] compute bf16 output f32 into %e
      : tensor<1x64xbf16>, !diecast.stored<64x64, bf16> -> tensor<1x0xf32>
  return %y : tensor<1x0xf32>
}
