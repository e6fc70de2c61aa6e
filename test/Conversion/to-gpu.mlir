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

// -----

// A warp shares a short row, a block a long one, and a column is one thread's.

// CHECK-LABEL: func.func @sums
// CHECK: llvm.func internal @kernel0.body
// CHECK-COUNT-5: nvvm.shfl.sync
// CHECK-NOT: nvvm.barrier
// CHECK: llvm.func internal @kernel1.body
// CHECK-COUNT-5: nvvm.shfl.sync
// CHECK-COUNT-2: nvvm.barrier
// CHECK: llvm.func internal @kernel2.body
// CHECK-NOT: nvvm.shfl.sync
// CHECK: llvm.return
func.func @sums(%x: tensor<64x256xf32>, %y: tensor<64x4096xf32>, %r: tensor<64xf32>, %c: tensor<4096xf32>)
    -> (tensor<64xf32>, tensor<64xf32>, tensor<4096xf32>) {
  %short = linalg.reduce { arith.addf } ins(%x : tensor<64x256xf32>) outs(%r : tensor<64xf32>) dimensions = [1]
  %long = linalg.reduce { arith.addf } ins(%y : tensor<64x4096xf32>) outs(%r : tensor<64xf32>) dimensions = [1]
  %columns = linalg.reduce { arith.addf } ins(%y : tensor<64x4096xf32>) outs(%c : tensor<4096xf32>) dimensions = [0]
  return %short, %long, %columns : tensor<64xf32>, tensor<64xf32>, tensor<4096xf32>
}

// -----

func.func @unbounded(%x: tensor<2xf32>, %lengths: tensor<2xi64>) -> tensor<2xf32> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  %r = scf.for %i = %c0 to %c2 step %c1 iter_args(%h = %x) -> tensor<2xf32> {
    %length = tensor.extract %lengths[%i] : tensor<2xi64>
    %n = arith.index_cast %length : i64 to index
    // expected-error @below {{cannot tell before a run how large this tensor gets}}
    %ramp = tensor.generate %n {
    ^bb0(%j: index):
      %v = tensor.extract %h[%j] : tensor<2xf32>
      tensor.yield %v : f32
    } : tensor<?xf32>
    %first = tensor.extract %ramp[%c0] : tensor<?xf32>
    %next = tensor.insert %first into %h[%i] : tensor<2xf32>
    scf.yield %next : tensor<2xf32>
  }
  return %r : tensor<2xf32>
}

// -----

// A warp takes a row through a whole softmax. Its maximum and sum stay in
// registers, and its powers go through memory, behind a barrier.

// CHECK-LABEL: func.func @softmax
// CHECK: diecast.launch
// CHECK-NOT: diecast.launch
// CHECK-COUNT-5: nvvm.shfl.sync
// CHECK: llvm.call @__nv_expf
// CHECK: nvvm.bar.warp.sync
// CHECK-COUNT-5: nvvm.shfl.sync
// CHECK-NOT: nvvm.bar
// CHECK: llvm.fdiv
!t = tensor<?x64xf32>
func.func @softmax(%x: !t) -> !t {
  %y = linalg.softmax dimension(1) ins(%x : !t) outs(%x : !t) -> !t
  return %y : !t
}
