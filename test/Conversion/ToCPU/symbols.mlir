// RUN: diecast-opt %s --diecast-lower-to-cpu | FileCheck %s

// Two entries share one lowered kernel. Other functions stay as they are, and so does a kernel that one calls.

// CHECK-LABEL: @prefill
// CHECK: diecast.dispatch @kernels::@shared(
// CHECK-LABEL: @decode
// CHECK: diecast.dispatch @kernels::@shared(
// CHECK: diecast.dispatch @kernels::@called(
// CHECK-NEXT: return
// CHECK-NEXT: }
// CHECK-NEXT: func.func @host(%arg0: tensor<4xf32>)
// CHECK-NEXT: call @called(
// CHECK: func.func private @external(tensor<4xf32>)
// CHECK-NEXT: func.func private @called
// CHECK-NEXT: linalg.negf
// CHECK-NOT: func.func
// CHECK: module @kernels
// CHECK: llvm.func @shared(
// CHECK-NOT: llvm.func @shared
// CHECK: llvm.func @called(
!t = tensor<4xf32>
func.func @prefill(%x: !t) -> !t attributes {diecast.stage = "diecast-schedule"} {
  %y = diecast.dispatch @shared(%x : !t) into(%x) -> !t
  return %y : !t
}
func.func @decode(%x: !t) -> !t attributes {diecast.stage = "diecast-schedule"} {
  %y = diecast.dispatch @shared(%x : !t) into(%x) -> !t
  %z = diecast.dispatch @called(%y : !t) into(%x) -> !t
  return %z : !t
}
func.func @host(%x: !t) -> !t {
  %y = func.call @called(%x, %x) : (!t, !t) -> !t
  return %y : !t
}
func.func private @external(!t)
func.func private @called(%x: !t, %e: !t) -> !t {
  %y = linalg.negf ins(%x : !t) outs(%e : !t) -> !t
  return %y : !t
}
func.func private @shared(%x: !t, %e: !t) -> !t {
  %y = linalg.abs ins(%x : !t) outs(%e : !t) -> !t
  return %y : !t
}
