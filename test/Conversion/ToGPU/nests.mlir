// RUN: diecast-opt %s --split-input-file --verify-diagnostics --diecast-lower-to-gpu=target=sm_80 | FileCheck %s

// Dense loops count as one, and a thread takes 4 neighbours: 4096 / 4 / 256 is 4 blocks.

// CHECK-LABEL: func.func @dense
// CHECK: %[[BLOCKS:.*]] = arith.constant 4 : index
// CHECK: diecast.launch [@kernels::@kernel] blocks(%[[BLOCKS]])
// CHECK: llvm.func @kernel(%{{.*}}: !llvm.ptr {llvm.align = 16 : i64, llvm.noalias}
// CHECK-NOT: llvm.udiv
// CHECK-COUNT-4: llvm.fneg
// CHECK-NOT: llvm.fneg
!t = tensor<64x64xf32>
func.func private @kernel(%x: !t, %e: !t) -> !t {
  %y = linalg.map { arith.negf } ins(%x : !t) outs(%e : !t)
  return %y : !t
}
func.func @dense(%x: !t, %e: !t) -> !t
    attributes {diecast.stage = "diecast-schedule"} {
  %y = diecast.dispatch @kernel(%x : !t) into(%e) -> !t
  return %y : !t
}

// -----

// A transpose divides to find its indices. Its buffers of 60 bytes claim no alignment that would
// let LLVM read past their end.

// CHECK-LABEL: func.func @transpose
// CHECK: llvm.func @kernel(%{{.*}}: !llvm.ptr {llvm.align = 4 : i64
// CHECK: llvm.udiv {{.*}} : i32
func.func private @kernel(%x: tensor<3x5xf32>, %e: tensor<5x3xf32>) -> tensor<5x3xf32> {
  %y = linalg.transpose ins(%x : tensor<3x5xf32>) outs(%e : tensor<5x3xf32>) permutation = [1, 0]
  return %y : tensor<5x3xf32>
}
func.func @transpose(%x: tensor<3x5xf32>, %e: tensor<5x3xf32>) -> tensor<5x3xf32>
    attributes {diecast.stage = "diecast-schedule"} {
  %y = diecast.dispatch @kernel(%x : tensor<3x5xf32>) into(%e) -> tensor<5x3xf32>
  return %y : tensor<5x3xf32>
}

// -----

// Indices are exact where the body reads them.

// CHECK-LABEL: func.func @indices
// CHECK: llvm.udiv {{.*}} : i32
func.func private @kernel(%x: tensor<3x5xi1>, %e: tensor<3x5xi64>) -> tensor<3x5xi64> {
  %y = linalg.map ins(%x : tensor<3x5xi1>) outs(%e : tensor<3x5xi64>) (%flag: i1, %out: i64) {
    %row = linalg.index 0 : index
    %column = linalg.index 1 : index
    %picked = arith.select %flag, %row, %column : index
    %number = arith.index_cast %picked : index to i64
    linalg.yield %number : i64
  }
  return %y : tensor<3x5xi64>
}
func.func @indices(%x: tensor<3x5xi1>, %e: tensor<3x5xi64>) -> tensor<3x5xi64>
    attributes {diecast.stage = "diecast-schedule"} {
  %y = diecast.dispatch @kernel(%x : tensor<3x5xi1>) into(%e) -> tensor<3x5xi64>
  return %y : tensor<3x5xi64>
}

// -----

// Bufferisation builds a splat apart and copies it. It is built in place, as a nest.

// CHECK-LABEL: func.func @splat
// CHECK: diecast.threads = 256 :
// CHECK-NOT: llvm.alloca
func.func private @kernel(%x: tensor<f32>, %e: tensor<8xf32>) -> tensor<8xf32> {
  %v = tensor.extract %x[] : tensor<f32>
  %y = tensor.splat %v : tensor<8xf32>
  return %y : tensor<8xf32>
}
func.func @splat(%x: tensor<f32>, %e: tensor<8xf32>) -> tensor<8xf32>
    attributes {diecast.stage = "diecast-schedule"} {
  %y = diecast.dispatch @kernel(%x : tensor<f32>) into(%e) -> tensor<8xf32>
  return %y : tensor<8xf32>
}

// -----

// A tensor that is built apart in another shape keeps its copy.

// CHECK-LABEL: func.func @reshaped
// CHECK: llvm.mlir.global private @kernel_temporary0
// CHECK: nvvm.barrier
func.func private @kernel(%x: tensor<f32>, %e: tensor<8xf32>) -> tensor<8xf32> {
  %v = tensor.extract %x[] : tensor<f32>
  %t = tensor.splat %v : tensor<2x4xf32>
  %y = tensor.collapse_shape %t [[0, 1]] : tensor<2x4xf32> into tensor<8xf32>
  return %y : tensor<8xf32>
}
func.func @reshaped(%x: tensor<f32>, %e: tensor<8xf32>) -> tensor<8xf32>
    attributes {diecast.stage = "diecast-schedule"} {
  %y = diecast.dispatch @kernel(%x : tensor<f32>) into(%e) -> tensor<8xf32>
  return %y : tensor<8xf32>
}

// -----

// Threads could not agree on outputs that different loops index, so the first computes them.

// CHECK-LABEL: func.func @rows_and_columns
// CHECK: nvvm.barrier
// CHECK-NEXT: %[[THREAD:.*]] = nvvm.read.ptx.sreg.tid.x
// CHECK: llvm.icmp "eq" %[[THREAD]]
!v = tensor<8xf32>
func.func private @kernel(%x: tensor<8x8xf32>, %e: !v, %f: !v) -> (!v, !v) {
  %y:2 = linalg.generic {indexing_maps = [affine_map<(i, j) -> (i, j)>, affine_map<(i, j) -> (i)>, affine_map<(i, j) -> (j)>],
                         iterator_types = ["reduction", "reduction"]} ins(%x : tensor<8x8xf32>) outs(%e, %f : !v, !v) {
  ^bb0(%a: f32, %row: f32, %column: f32):
    %r = arith.addf %a, %row : f32
    %c = arith.addf %a, %column : f32
    linalg.yield %r, %c : f32, f32
  } -> (!v, !v)
  return %y#0, %y#1 : !v, !v
}
func.func @rows_and_columns(%x: tensor<8x8xf32>, %e: !v) -> (!v, !v) attributes {diecast.stage = "diecast-schedule"} {
  %y:2 = diecast.dispatch @kernel(%x : tensor<8x8xf32>) into(%e, %e) -> !v, !v
  return %y#0, %y#1 : !v, !v
}

// -----

// An output stays in a register until it is complete, so only a later nest may read it.
// Otherwise one block runs the kernel, and all its threads read before any writes.

// CHECK-LABEL: func.func @reads_its_output
// CHECK: llvm.load %{{.*}} -> f32
// CHECK: nvvm.barrier
// CHECK: llvm.fadd
!t = tensor<8xf32>
func.func private @kernel(%x: !t, %e: !t) -> !t {
  %c0 = arith.constant 0 : index
  %first = tensor.extract %e[%c0] : !t
  %y = linalg.map ins(%x : !t) outs(%e : !t) (%a: f32, %out: f32) {
    %sum = arith.addf %a, %first : f32
    linalg.yield %sum : f32
  }
  return %y : !t
}
func.func @reads_its_output(%x: !t, %e: !t) -> !t
    attributes {diecast.stage = "diecast-schedule"} {
  %y = diecast.dispatch @kernel(%x : !t) into(%e) -> !t
  return %y : !t
}
