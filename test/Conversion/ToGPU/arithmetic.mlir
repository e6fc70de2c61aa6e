// RUN: diecast-opt %s --split-input-file --verify-diagnostics --diecast-pipeline=target=sm_90a | FileCheck %s

// Sizes give the blocks. A bad index is recorded, bf16 rounds by an instruction,
// and no flag lets LLVM approximate.

// CHECK-LABEL: func.func @gather
// CHECK: %[[BLOCKS:.*]] = arith.minsi
// CHECK: diecast.launch [@kernels::@kernel0] blocks(%[[BLOCKS]])
// CHECK-NOT: func.func
// CHECK: gpu.module @kernels [#nvvm.target<O = 3, chip = "sm_90a", features = "+ptx83">]
// CHECK-NOT: fastmath
// CHECK: llvm.call @__nv_expf
// CHECK: llvm.fptrunc {{.*}} : f32 to bf16
// CHECK: llvm.func @kernel1({{.*}}diecast.failures = ["an index is out of range"], diecast.threads = 256 : i64, nvvm.kernel, nvvm.reqntid = array<i32: 256>
// CHECK: llvm.atomicrmw umin
func.func @gather(%x: tensor<?xbf16>, %i: tensor<4xi64>) -> tensor<4xbf16> {
  %y = math.exp %x fastmath<fast> : tensor<?xbf16>
  %e = tensor.empty() : tensor<4xbf16>
  %r = linalg.map ins(%i : tensor<4xi64>) outs(%e : tensor<4xbf16>) (%id: i64, %out: bf16) {
    %position = arith.index_cast %id : i64 to index
    %v = tensor.extract %y[%position] : tensor<?xbf16>
    linalg.yield %v : bf16
  }
  return %r : tensor<4xbf16>
}
