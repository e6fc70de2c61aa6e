// RUN: diecast-opt %s --split-input-file --verify-diagnostics --diecast-lower-to-gpu=target=sm_80 | FileCheck %s

// A failure does not stop a GPU. After a step that only asserts, a kernel looks at the status, and
// if that step has failed it writes zeros and reads nothing.

// CHECK-LABEL: func.func @guarded
// CHECK: llvm.func @check({{.*}}diecast.failures = ["the flag is not set"]
// CHECK: llvm.atomicrmw umin
// CHECK: llvm.func internal @negate.body
// CHECK: %[[ZERO:.*]] = llvm.mlir.constant(0.000000e+00 : f32)
// CHECK: llvm.load volatile
// CHECK: llvm.store %[[ZERO]]
// CHECK: llvm.fneg
!t = tensor<8xf32>
func.func private @check(%flag: tensor<i1>) {
  %isSet = tensor.extract %flag[] : tensor<i1>
  cf.assert %isSet, "the flag is not set"
  return
}
func.func private @negate(%x: !t, %e: !t) -> !t {
  %y = linalg.map { arith.negf } ins(%x : !t) outs(%e : !t)
  return %y : !t
}
func.func @guarded(%flag: tensor<i1>, %x: !t, %e: !t) -> !t attributes {diecast.stage = "diecast-schedule"} {
  diecast.dispatch @check(%flag : tensor<i1>) into()
  %y = diecast.dispatch @negate(%x : !t) into(%e) -> !t
  return %y : !t
}

// -----

// A block leaves all its loops when an assertion fails. It has cleared its result first, since
// later steps read it.

// CHECK-LABEL: func.func @in_a_loop
// CHECK: diecast.failures = ["a value is negative"], diecast.threads = 256 :
// CHECK: %[[ZERO:.*]] = llvm.mlir.constant(0 : i32)
// CHECK-COUNT-2: llvm.store %[[ZERO]]
// CHECK: llvm.atomicrmw umin
!t = tensor<8xi32>
func.func private @kernel(%x: !t, %e: !t) -> !t {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c8 = arith.constant 8 : index
  %zero = arith.constant 0 : i32
  %y = scf.for %i = %c0 to %c8 step %c1 iter_args(%h = %e) -> !t {
    %v = tensor.extract %x[%i] : !t
    %isValid = arith.cmpi sge, %v, %zero : i32
    cf.assert %isValid, "a value is negative"
    %next = tensor.insert %v into %h[%i] : !t
    scf.yield %next : !t
  }
  return %y : !t
}
func.func @in_a_loop(%x: !t, %e: !t) -> !t
    attributes {diecast.stage = "diecast-schedule"} {
  %y = diecast.dispatch @kernel(%x : !t) into(%e) -> !t
  return %y : !t
}
