// RUN: diecast-opt %s --split-input-file --diecast-lower-to-gpu=target=sm_80 | FileCheck %s --implicit-check-not=llvm.noalias

// A loop is one block of 256 threads. All of them read the condition, and a barrier keeps a write
// from overtaking that read. Then they share the nest, and meet again.

// CHECK-LABEL: func.func @until_large
// CHECK: %[[ONE:.*]] = arith.constant 1 : index
// CHECK: diecast.launch {{.*}}%[[ONE]]
// CHECK: diecast.threads = 256 :
// CHECK: ^[[AFTER:bb[0-9]+]]:{{.*}}2 preds{{.*[[:space:]]+}}nvvm.barrier
// CHECK: llvm.fcmp "olt"
// CHECK: nvvm.barrier
// CHECK: nvvm.read.ptx.sreg.tid.x
// CHECK: llvm.cond_br %{{.*}}, ^{{.*}}, ^[[AFTER]]{{$}}
// CHECK: llvm.fadd
!t = tensor<1024xf32>
func.func private @kernel(%x: !t, %e: !t) -> !t {
  %c0 = arith.constant 0 : index
  %limit = arith.constant 100.0 : f32
  %y = scf.while (%h = %x) : (!t) -> !t {
    %first = tensor.extract %h[%c0] : !t
    %isSmall = arith.cmpf olt, %first, %limit : f32
    scf.condition(%isSmall) %h : !t
  } do {
  ^bb0(%h: !t):
    %next = linalg.add ins(%h, %h : !t, !t) outs(%h : !t) -> !t
    scf.yield %next : !t
  }
  return %y : !t
}
func.func @until_large(%x: !t, %e: !t) -> !t attributes {diecast.stage = "diecast-schedule"} {
  %y = diecast.dispatch @kernel(%x : !t) into(%e) -> !t
  return %y : !t
}

// -----

// An assertion in a nest fails in some threads only. They go on to the barrier, where all learn of
// it from the status.

// CHECK-LABEL: func.func @fails_in_a_nest
// CHECK: diecast.failures = ["a value is negative"]
// CHECK: llvm.atomicrmw umin
// CHECK: nvvm.barrier
// CHECK: llvm.load volatile
// CHECK-NOT: llvm.atomicrmw
!t = tensor<8xi32>
func.func private @kernel(%x: !t, %e: !t) -> !t {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c8 = arith.constant 8 : index
  %zero = arith.constant 0 : i32
  %y = scf.for %i = %c0 to %c8 step %c1 iter_args(%h = %x) -> !t {
    %next = linalg.map ins(%h : !t) outs(%h : !t) (%v: i32, %out: i32) {
      %isValid = arith.cmpi sge, %v, %zero : i32
      cf.assert %isValid, "a value is negative"
      %square = arith.muli %v, %v : i32
      linalg.yield %square : i32
    }
    scf.yield %next : !t
  }
  return %y : !t
}
func.func @fails_in_a_nest(%x: !t, %e: !t) -> !t attributes {diecast.stage = "diecast-schedule"} {
  %y = diecast.dispatch @kernel(%x : !t) into(%e) -> !t
  return %y : !t
}
