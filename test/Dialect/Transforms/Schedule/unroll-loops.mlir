// RUN: diecast-opt %s --split-input-file --diecast-insert-guards --diecast-unroll-loops --mlir-print-debuginfo --mlir-print-local-scope | FileCheck %s

// The copies keep their loop's module for a failure to name, and its check that shapes stay the same.

// CHECK-LABEL: func.func @dynamic
// CHECK-NOT: scf.for
// CHECK: linalg.exp {{.*}} loc("steps"(
// CHECK: cf.assert
// CHECK: linalg.exp {{.*}} loc("steps"(
// CHECK-NOT: linalg.exp
!t = tensor<?xf32>
func.func @dynamic(%x: !t, %e: !t) -> !t attributes {diecast.stage = "diecast-fuse"} {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  %y = scf.for %i = %c0 to %c2 step %c1 iter_args(%h = %x) -> !t {
    %next = linalg.exp ins(%h : !t) outs(%e : !t) -> !t
    scf.yield %next : !t
  } {diecast.scope = "steps"}
  return %y : !t
}

// -----

// Once the outer loop is unrolled, the inner one's trips are known: 1, and then 2.

// CHECK-LABEL: func.func @triangle
// CHECK-NOT: scf.for
// CHECK-COUNT-3: linalg.exp
// CHECK-NOT: linalg.exp
!t = tensor<128x128xf32>
func.func @triangle(%x: !t) -> !t attributes {diecast.stage = "diecast-fuse"} {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c3 = arith.constant 3 : index
  %y = scf.for %i = %c1 to %c3 step %c1 iter_args(%g = %x) -> !t {
    %last = scf.for %j = %c0 to %i step %c1 iter_args(%h = %g) -> !t {
      %next = linalg.exp ins(%h : !t) outs(%h : !t) -> !t
      scf.yield %next : !t
    }
    scf.yield %last : !t
  }
  return %y : !t
}

// -----

// A loop over small tensors stays, and so does a long one.

// CHECK-LABEL: func.func @kept
// CHECK-COUNT-2: scf.for
!small = tensor<127x128xf32>
!large = tensor<128x128xf32>
func.func @kept(%x: !small, %y: !large) -> (!small, !large) attributes {diecast.stage = "diecast-fuse"} {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  %many = arith.constant 257 : index
  %a = scf.for %i = %c0 to %c2 step %c1 iter_args(%h = %x) -> !small {
    %next = linalg.exp ins(%h : !small) outs(%h : !small) -> !small
    scf.yield %next : !small
  }
  %b = scf.for %i = %c0 to %many step %c1 iter_args(%h = %y) -> !large {
    %next = linalg.exp ins(%h : !large) outs(%h : !large) -> !large
    scf.yield %next : !large
  }
  return %a, %b : !small, !large
}
