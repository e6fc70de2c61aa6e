// RUN: diecast-opt %s --split-input-file --verify-diagnostics --diecast-pipeline=target=sm_90a | FileCheck %s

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

// -----

// Each lane starts from the op's identity. A value of 64 bits takes two shuffles.

// CHECK-LABEL: func.func @maxnumf
// CHECK: llvm.mlir.constant(0x7FC00000 : f32)
// CHECK-COUNT-5: nvvm.shfl.sync bfly
// CHECK-NOT: nvvm.shfl.sync
func.func @maxnumf(%x: tensor<64xf32>, %start: tensor<f32>) -> tensor<f32> {
  %y = linalg.reduce ins(%x : tensor<64xf32>) outs(%start : tensor<f32>) dimensions = [0] (%a: f32, %sum: f32) {
    %next = arith.maxnumf %a, %sum : f32
    linalg.yield %next : f32
  }
  return %y : tensor<f32>
}

// -----

// CHECK-LABEL: func.func @minimumf
// CHECK: llvm.mlir.constant(0x7C00 : f16)
// CHECK-COUNT-5: nvvm.shfl.sync bfly
// CHECK-NOT: nvvm.shfl.sync
func.func @minimumf(%x: tensor<64xf16>, %start: tensor<f16>) -> tensor<f16> {
  %y = linalg.reduce ins(%x : tensor<64xf16>) outs(%start : tensor<f16>) dimensions = [0] (%a: f16, %sum: f16) {
    %next = arith.minimumf %a, %sum : f16
    linalg.yield %next : f16
  }
  return %y : tensor<f16>
}

// -----

// CHECK-LABEL: func.func @mulf
// CHECK: llvm.mlir.constant(1.000000e+00 : f64)
// CHECK-COUNT-10: nvvm.shfl.sync bfly
// CHECK-NOT: nvvm.shfl.sync
func.func @mulf(%x: tensor<64xf64>, %start: tensor<f64>) -> tensor<f64> {
  %y = linalg.reduce ins(%x : tensor<64xf64>) outs(%start : tensor<f64>) dimensions = [0] (%a: f64, %sum: f64) {
    %next = arith.mulf %a, %sum : f64
    linalg.yield %next : f64
  }
  return %y : tensor<f64>
}

// -----

// CHECK-LABEL: func.func @andi
// CHECK: llvm.mlir.constant(-1 : i8)
// CHECK-COUNT-5: nvvm.shfl.sync bfly
// CHECK-NOT: nvvm.shfl.sync
func.func @andi(%x: tensor<64xi8>, %start: tensor<i8>) -> tensor<i8> {
  %y = linalg.reduce ins(%x : tensor<64xi8>) outs(%start : tensor<i8>) dimensions = [0] (%a: i8, %sum: i8) {
    %next = arith.andi %a, %sum : i8
    linalg.yield %next : i8
  }
  return %y : tensor<i8>
}

// -----

// CHECK-LABEL: func.func @maxsi
// CHECK: llvm.mlir.constant(-32768 : i16)
// CHECK-COUNT-5: nvvm.shfl.sync bfly
// CHECK-NOT: nvvm.shfl.sync
func.func @maxsi(%x: tensor<64xi16>, %start: tensor<i16>) -> tensor<i16> {
  %y = linalg.reduce ins(%x : tensor<64xi16>) outs(%start : tensor<i16>) dimensions = [0] (%a: i16, %sum: i16) {
    %next = arith.maxsi %a, %sum : i16
    linalg.yield %next : i16
  }
  return %y : tensor<i16>
}

// -----

// CHECK-LABEL: func.func @minsi
// CHECK: llvm.mlir.constant(32767 : i16)
// CHECK-COUNT-5: nvvm.shfl.sync bfly
// CHECK-NOT: nvvm.shfl.sync
func.func @minsi(%x: tensor<64xi16>, %start: tensor<i16>) -> tensor<i16> {
  %y = linalg.reduce ins(%x : tensor<64xi16>) outs(%start : tensor<i16>) dimensions = [0] (%a: i16, %sum: i16) {
    %next = arith.minsi %a, %sum : i16
    linalg.yield %next : i16
  }
  return %y : tensor<i16>
}

// -----

// CHECK-LABEL: func.func @muli
// CHECK: llvm.mlir.constant(1 : i32)
// CHECK-COUNT-5: nvvm.shfl.sync bfly
// CHECK-NOT: nvvm.shfl.sync
func.func @muli(%x: tensor<64xi32>, %start: tensor<i32>) -> tensor<i32> {
  %y = linalg.reduce ins(%x : tensor<64xi32>) outs(%start : tensor<i32>) dimensions = [0] (%a: i32, %sum: i32) {
    %next = arith.muli %a, %sum : i32
    linalg.yield %next : i32
  }
  return %y : tensor<i32>
}

// -----

// CHECK-LABEL: func.func @xori
// CHECK: llvm.mlir.constant(0 : i64)
// CHECK-COUNT-10: nvvm.shfl.sync bfly
// CHECK-NOT: nvvm.shfl.sync
func.func @xori(%x: tensor<64xi64>, %start: tensor<i64>) -> tensor<i64> {
  %y = linalg.reduce ins(%x : tensor<64xi64>) outs(%start : tensor<i64>) dimensions = [0] (%a: i64, %sum: i64) {
    %next = arith.xori %a, %sum : i64
    linalg.yield %next : i64
  }
  return %y : tensor<i64>
}

// -----

// A sum that passes over some terms can be shared too.

// CHECK-LABEL: func.func @positive_terms
// CHECK-COUNT-5: nvvm.shfl.sync bfly
func.func @positive_terms(%x: tensor<64xf32>, %start: tensor<f32>) -> tensor<f32> {
  %y = linalg.reduce ins(%x : tensor<64xf32>) outs(%start : tensor<f32>) dimensions = [0] (%a: f32, %sum: f32) {
    %zero = arith.constant 0.0 : f32
    %counts = arith.cmpf ogt, %a, %zero : f32
    %added = arith.addf %a, %sum : f32
    %next = arith.select %counts, %added, %sum : f32
    linalg.yield %next : f32
  }
  return %y : tensor<f32>
}

// -----

// Where a run gives the length, the kernel picks a warp or a block then.

// CHECK-LABEL: func.func @any_length
// CHECK-COUNT-5: nvvm.shfl.sync bfly
// CHECK: llvm.cond_br
// CHECK: nvvm.barrier
func.func @any_length(%x: tensor<?xi32>, %start: tensor<i32>) -> tensor<i32> {
  %y = linalg.reduce ins(%x : tensor<?xi32>) outs(%start : tensor<i32>) dimensions = [0] (%a: i32, %sum: i32) {
    %next = arith.addi %a, %sum : i32
    linalg.yield %next : i32
  }
  return %y : tensor<i32>
}

// -----

// The roundings of a narrow sum are part of its meaning, so one thread keeps their order.

// CHECK-LABEL: func.func @narrow_sum
// CHECK-NOT: nvvm.shfl.sync
// CHECK: llvm.fadd
// CHECK-NOT: nvvm.shfl.sync
func.func @narrow_sum(%x: tensor<64xbf16>, %start: tensor<bf16>) -> tensor<bf16> {
  %y = linalg.reduce ins(%x : tensor<64xbf16>) outs(%start : tensor<bf16>) dimensions = [0] (%a: bf16, %sum: bf16) {
    %next = arith.addf %a, %sum : bf16
    linalg.yield %next : bf16
  }
  return %y : tensor<bf16>
}

// -----

// So it does for an op that is not associative.

// CHECK-LABEL: func.func @differences
// CHECK-NOT: nvvm.shfl.sync
// CHECK: llvm.fsub
// CHECK-NOT: nvvm.shfl.sync
func.func @differences(%x: tensor<64xf32>, %start: tensor<f32>) -> tensor<f32> {
  %y = linalg.reduce ins(%x : tensor<64xf32>) outs(%start : tensor<f32>) dimensions = [0] (%a: f32, %sum: f32) {
    %next = arith.subf %a, %sum : f32
    linalg.yield %next : f32
  }
  return %y : tensor<f32>
}

// -----

// A block takes a long row, so the barrier between its nests is the block's.

// CHECK-LABEL: func.func @long_softmax
// CHECK: llvm.call @__nv_expf
// CHECK-NOT: nvvm.bar.warp.sync
// CHECK: nvvm.barrier
// CHECK: nvvm.shfl.sync
!t = tensor<2x2048xf32>
func.func @long_softmax(%x: !t) -> !t {
  %y = linalg.softmax dimension(1) ins(%x : !t) outs(%x : !t) -> !t
  return %y : !t
}
