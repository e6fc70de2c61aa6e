// RUN: diecast-opt %s --split-input-file --verify-diagnostics --diecast-lower-to-gpu=target=sm_80 | FileCheck %s

// A kernel with a temporary runs on one block. A small one lies in its shared memory.

// CHECK-LABEL: func.func @small
// CHECK-NOT: xi8>
// CHECK: llvm.mlir.global private @kernel_temporary0() {addr_space = 3 : i32, alignment = 16 : i64} : !llvm.array<64 x f32>
func.func private @kernel(%x: tensor<64xf32>, %e: tensor<f32>) -> tensor<f32> {
  %t = tensor.empty() : tensor<64xf32>
  %u = linalg.exp ins(%x : tensor<64xf32>) outs(%t : tensor<64xf32>) -> tensor<64xf32>
  %y = linalg.reduce { arith.addf } ins(%u : tensor<64xf32>) outs(%e : tensor<f32>) dimensions = [0]
  return %y : tensor<f32>
}
func.func @small(%x: tensor<64xf32>, %e: tensor<f32>) -> tensor<f32>
    attributes {diecast.stage = "diecast-schedule"} {
  %y = diecast.dispatch @kernel(%x : tensor<64xf32>) into(%e) -> tensor<f32>
  return %y : tensor<f32>
}

// -----

// A larger one is a further result of the launch, padded to 16 bytes.

// CHECK-LABEL: func.func @large
// CHECK: %[[BYTES:.*]] = arith.constant 32784 : index
// CHECK-NEXT: tensor.empty(%[[BYTES]]) : tensor<?xi8>
// CHECK-NOT: @kernel_temporary
func.func private @kernel(%x: tensor<8193xf32>, %e: tensor<f32>) -> tensor<f32> {
  %t = tensor.empty() : tensor<8193xf32>
  %u = linalg.exp ins(%x : tensor<8193xf32>) outs(%t : tensor<8193xf32>) -> tensor<8193xf32>
  %y = linalg.reduce { arith.addf } ins(%u : tensor<8193xf32>) outs(%e : tensor<f32>) dimensions = [0]
  return %y : tensor<f32>
}
func.func @large(%x: tensor<8193xf32>, %e: tensor<f32>) -> tensor<f32>
    attributes {diecast.stage = "diecast-schedule"} {
  %y = diecast.dispatch @kernel(%x : tensor<8193xf32>) into(%e) -> tensor<f32>
  return %y : tensor<f32>
}

// -----

// Arithmetic on the inputs' sizes is repeated before the launch.

// CHECK-LABEL: func.func @sizes
// CHECK: %[[N:.*]] = tensor.dim %arg0
// CHECK: arith.muli %[[N]], %[[N]]
// CHECK: tensor.empty(%{{.*}}) : tensor<?xi8>
func.func private @kernel(%x: tensor<?xf32>, %e: tensor<f32>) -> tensor<f32> {
  %c0 = arith.constant 0 : index
  %n = tensor.dim %x, %c0 : tensor<?xf32>
  %square = arith.muli %n, %n : index
  %t = tensor.empty(%square) : tensor<?xf32>
  %y = linalg.reduce { arith.addf } ins(%t : tensor<?xf32>) outs(%e : tensor<f32>) dimensions = [0]
  return %y : tensor<f32>
}
func.func @sizes(%x: tensor<?xf32>, %e: tensor<f32>) -> tensor<f32>
    attributes {diecast.stage = "diecast-schedule"} {
  %y = diecast.dispatch @kernel(%x : tensor<?xf32>) into(%e) -> tensor<f32>
  return %y : tensor<f32>
}

// -----

// Whatever the data, min(n, 100) + 4 is at most 104.

// CHECK-LABEL: func.func @clamped
// CHECK: %[[BYTES:.*]] = arith.constant 416 : index
// CHECK-NEXT: tensor.empty(%[[BYTES]]) : tensor<?xi8>
func.func private @kernel(%data: tensor<i64>, %e: tensor<f32>) -> tensor<f32> {
  %c4 = arith.constant 4 : index
  %c100 = arith.constant 100 : index
  %word = tensor.extract %data[] : tensor<i64>
  %n = arith.index_cast %word : i64 to index
  %least = arith.minsi %n, %c100 : index
  %size = arith.addi %least, %c4 : index
  %t = tensor.empty(%size) : tensor<?xf32>
  %y = linalg.reduce { arith.addf } ins(%t : tensor<?xf32>) outs(%e : tensor<f32>) dimensions = [0]
  return %y : tensor<f32>
}
func.func @clamped(%data: tensor<i64>, %e: tensor<f32>) -> tensor<f32>
    attributes {diecast.stage = "diecast-schedule"} {
  %y = diecast.dispatch @kernel(%data : tensor<i64>) into(%e) -> tensor<f32>
  return %y : tensor<f32>
}

// -----

// For i from 20 to 100, i is at most 100 and 100 - i at most 80.

// CHECK-LABEL: func.func @induction
// CHECK: %[[BYTES:.*]] = arith.constant 32000 : index
// CHECK-NEXT: tensor.empty(%[[BYTES]]) : tensor<?xi8>
func.func private @kernel(%x: tensor<f32>, %e: tensor<f32>) -> tensor<f32> {
  %c1 = arith.constant 1 : index
  %c20 = arith.constant 20 : index
  %c100 = arith.constant 100 : index
  %y = scf.for %i = %c20 to %c100 step %c1 iter_args(%sum = %e) -> tensor<f32> {
    %rest = arith.subi %c100, %i : index
    %t = tensor.empty(%i, %rest) : tensor<?x?xf32>
    %next = linalg.reduce { arith.addf } ins(%t : tensor<?x?xf32>) outs(%sum : tensor<f32>) dimensions = [0, 1]
    scf.yield %next : tensor<f32>
  }
  return %y : tensor<f32>
}
func.func @induction(%x: tensor<f32>, %e: tensor<f32>) -> tensor<f32>
    attributes {diecast.stage = "diecast-schedule"} {
  %y = diecast.dispatch @kernel(%x : tensor<f32>) into(%e) -> tensor<f32>
  return %y : tensor<f32>
}

// -----

// A slice is no longer than its source.

// CHECK-LABEL: func.func @slice
// CHECK: %[[BYTES:.*]] = arith.constant 400 : index
// CHECK-NEXT: tensor.empty(%[[BYTES]]) : tensor<?xi8>
func.func private @kernel(%x: tensor<100xf32>, %data: tensor<i64>, %e: tensor<f32>) -> tensor<f32> {
  %word = tensor.extract %data[] : tensor<i64>
  %n = arith.index_cast %word : i64 to index
  %part = tensor.extract_slice %x[0] [%n] [1] : tensor<100xf32> to tensor<?xf32>
  %t = tensor.empty(%n) : tensor<?xf32>
  %u = linalg.exp ins(%part : tensor<?xf32>) outs(%t : tensor<?xf32>) -> tensor<?xf32>
  %y = linalg.reduce { arith.addf } ins(%u : tensor<?xf32>) outs(%e : tensor<f32>) dimensions = [0]
  return %y : tensor<f32>
}
func.func @slice(%x: tensor<100xf32>, %data: tensor<i64>, %e: tensor<f32>) -> tensor<f32>
    attributes {diecast.stage = "diecast-schedule"} {
  %y = diecast.dispatch @kernel(%x, %data : tensor<100xf32>, tensor<i64>) into(%e) -> tensor<f32>
  return %y : tensor<f32>
}

// -----

// A tensor from either branch is as long as the longer: 40,000 and 80,000 bytes for those, and 80,000 more.

// CHECK-LABEL: func.func @branches
// CHECK: %[[BYTES:.*]] = arith.constant 200000 : index
// CHECK-NEXT: tensor.empty(%[[BYTES]]) : tensor<?xi8>
func.func private @kernel(%flag: tensor<i1>, %e: tensor<f32>) -> tensor<f32> {
  %c0 = arith.constant 0 : index
  %c10000 = arith.constant 10000 : index
  %c20000 = arith.constant 20000 : index
  %which = tensor.extract %flag[] : tensor<i1>
  %either = scf.if %which -> tensor<?xf32> {
    %short = bufferization.alloc_tensor(%c10000) : tensor<?xf32>
    scf.yield %short : tensor<?xf32>
  } else {
    %long = bufferization.alloc_tensor(%c20000) : tensor<?xf32>
    scf.yield %long : tensor<?xf32>
  }
  %n = tensor.dim %either, %c0 : tensor<?xf32>
  %t = tensor.empty(%n) : tensor<?xf32>
  %y = linalg.reduce { arith.addf } ins(%t : tensor<?xf32>) outs(%e : tensor<f32>) dimensions = [0]
  return %y : tensor<f32>
}
func.func @branches(%flag: tensor<i1>, %e: tensor<f32>) -> tensor<f32>
    attributes {diecast.stage = "diecast-schedule"} {
  %y = diecast.dispatch @kernel(%flag : tensor<i1>) into(%e) -> tensor<f32>
  return %y : tensor<f32>
}

// -----

// Each allocation has one place, so what a loop carries is copied twice: first all are read, and
// then all are written. The copies and the temporary are as large as the loop's start.

// CHECK-LABEL: func.func @carried
// CHECK: %[[ROWS:.*]] = tensor.dim %arg0
// CHECK: arith.muli %[[ROWS]], %c2
// CHECK-COUNT-3: arith.addi
// CHECK-NEXT: tensor.empty(%{{.*}}) : tensor<?xi8>
func.func private @kernel(%x: tensor<?xf32>, %e: tensor<f32>) -> tensor<f32> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c8 = arith.constant 8 : index
  %n = tensor.dim %x, %c0 : tensor<?xf32>
  %rows = tensor.empty(%n) : tensor<?x2xf32>
  %flat = tensor.collapse_shape %rows [[0, 1]] : tensor<?x2xf32> into tensor<?xf32>
  %last = scf.for %i = %c0 to %c8 step %c1 iter_args(%h = %flat) -> tensor<?xf32> {
    %width = tensor.dim %h, %c0 : tensor<?xf32>
    %t = tensor.empty(%width) : tensor<?xf32>
    %next = linalg.exp ins(%h : tensor<?xf32>) outs(%t : tensor<?xf32>) -> tensor<?xf32>
    scf.yield %next : tensor<?xf32>
  }
  %y = linalg.reduce { arith.addf } ins(%last : tensor<?xf32>) outs(%e : tensor<f32>) dimensions = [0]
  return %y : tensor<f32>
}
func.func @carried(%x: tensor<?xf32>, %e: tensor<f32>) -> tensor<f32>
    attributes {diecast.stage = "diecast-schedule"} {
  %y = diecast.dispatch @kernel(%x : tensor<?xf32>) into(%e) -> tensor<f32>
  return %y : tensor<f32>
}

// -----

// An input with another shape has the sizes that the reshape gives.

// CHECK-LABEL: func.func @reshaped
// CHECK: %[[N:.*]] = tensor.dim %arg0
// CHECK: arith.divsi %[[N]], %c2
// CHECK: tensor.empty(%{{.*}}) : tensor<?xi8>
!pairs = tensor<?x2xf32>
func.func private @kernel(%x: tensor<?xf32>, %e: tensor<f32>) -> tensor<f32> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  %n = tensor.dim %x, %c0 : tensor<?xf32>
  %half = arith.divsi %n, %c2 : index
  %pairs = tensor.expand_shape %x [[0, 1]] output_shape [%half, 2] : tensor<?xf32> into !pairs
  %last = scf.for %i = %c0 to %n step %c1 iter_args(%h = %pairs) -> !pairs {
    %rows = tensor.dim %h, %c0 : !pairs
    %t = tensor.empty(%rows) : !pairs
    %next = linalg.exp ins(%h : !pairs) outs(%t : !pairs) -> !pairs
    scf.yield %next : !pairs
  }
  %y = linalg.reduce { arith.addf } ins(%last : !pairs) outs(%e : tensor<f32>) dimensions = [0, 1]
  return %y : tensor<f32>
}
func.func @reshaped(%x: tensor<?xf32>, %e: tensor<f32>) -> tensor<f32>
    attributes {diecast.stage = "diecast-schedule"} {
  %y = diecast.dispatch @kernel(%x : tensor<?xf32>) into(%e) -> tensor<f32>
  return %y : tensor<f32>
}

// -----

// Only the data bound this size.

func.func private @kernel(%data: tensor<i64>, %e: tensor<f32>) -> tensor<f32> {
  %word = tensor.extract %data[] : tensor<i64>
  %n = arith.index_cast %word : i64 to index
  %square = arith.muli %n, %n : index
  // expected-error @below {{cannot tell before a run how large this tensor gets}}
  %t = tensor.empty(%square) : tensor<?xf32>
  %y = linalg.reduce { arith.addf } ins(%t : tensor<?xf32>) outs(%e : tensor<f32>) dimensions = [0]
  return %y : tensor<f32>
}
func.func @unbounded(%data: tensor<i64>, %e: tensor<f32>) -> tensor<f32>
    attributes {diecast.stage = "diecast-schedule"} {
  %y = diecast.dispatch @kernel(%data : tensor<i64>) into(%e) -> tensor<f32>
  return %y : tensor<f32>
}

// -----

// Nothing bounds what a while loop carries.

func.func private @kernel(%data: tensor<i64>, %e: tensor<f32>) -> tensor<f32> {
  %c1 = arith.constant 1 : index
  %word = tensor.extract %data[] : tensor<i64>
  %n = arith.index_cast %word : i64 to index
  %last, %y = scf.while (%i = %c1, %sum = %e) : (index, tensor<f32>) -> (index, tensor<f32>) {
    %goes_on = arith.cmpi slt, %i, %n : index
    scf.condition(%goes_on) %i, %sum : index, tensor<f32>
  } do {
  ^bb0(%i: index, %sum: tensor<f32>):
    // expected-error @below {{cannot tell before a run how large this tensor gets}}
    %t = tensor.empty(%i) : tensor<?xf32>
    %next = linalg.reduce { arith.addf } ins(%t : tensor<?xf32>) outs(%sum : tensor<f32>) dimensions = [0]
    %twice = arith.addi %i, %i : index
    scf.yield %twice, %next : index, tensor<f32>
  }
  return %y : tensor<f32>
}
func.func @growing(%data: tensor<i64>, %e: tensor<f32>) -> tensor<f32>
    attributes {diecast.stage = "diecast-schedule"} {
  %y = diecast.dispatch @kernel(%data : tensor<i64>) into(%e) -> tensor<f32>
  return %y : tensor<f32>
}

// -----

// The data pick the axis.

func.func private @kernel(%x: tensor<?x?xf32>, %data: tensor<i64>, %e: tensor<f32>) -> tensor<f32> {
  %word = tensor.extract %data[] : tensor<i64>
  %n = arith.index_cast %word : i64 to index
  %size = tensor.dim %x, %n : tensor<?x?xf32>
  // expected-error @below {{cannot tell before a run how large this tensor gets}}
  %t = tensor.empty(%size) : tensor<?xf32>
  %y = linalg.reduce { arith.addf } ins(%t : tensor<?xf32>) outs(%e : tensor<f32>) dimensions = [0]
  return %y : tensor<f32>
}
func.func @any_axis(%x: tensor<?x?xf32>, %data: tensor<i64>, %e: tensor<f32>) -> tensor<f32>
    attributes {diecast.stage = "diecast-schedule"} {
  %y = diecast.dispatch @kernel(%x, %data : tensor<?x?xf32>, tensor<i64>) into(%e) -> tensor<f32>
  return %y : tensor<f32>
}

// -----

// The data pick the tensor.

func.func private @kernel(%a: tensor<?xf32>, %b: tensor<?xf32>, %flag: tensor<i1>, %e: tensor<f32>) -> tensor<f32> {
  %c0 = arith.constant 0 : index
  %which = tensor.extract %flag[] : tensor<i1>
  %either = arith.select %which, %a, %b : tensor<?xf32>
  %n = tensor.dim %either, %c0 : tensor<?xf32>
  // expected-error @below {{cannot tell before a run how large this tensor gets}}
  %t = tensor.empty(%n) : tensor<?xf32>
  %y = linalg.reduce { arith.addf } ins(%t : tensor<?xf32>) outs(%e : tensor<f32>) dimensions = [0]
  return %y : tensor<f32>
}
func.func @any_tensor(%a: tensor<?xf32>, %b: tensor<?xf32>, %flag: tensor<i1>, %e: tensor<f32>) -> tensor<f32>
    attributes {diecast.stage = "diecast-schedule"} {
  %y = diecast.dispatch @kernel(%a, %b, %flag : tensor<?xf32>, tensor<?xf32>, tensor<i1>) into(%e) -> tensor<f32>
  return %y : tensor<f32>
}
