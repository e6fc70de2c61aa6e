// RUN: diecast-opt %s --diecast-lower-to-gpu=target=sm_80 | FileCheck %s

// Two entries share their kernels. Other functions stay, with what they call.

// CHECK-NOT: @negate
// CHECK: func.func private @helper
// CHECK: func.func @host
// CHECK-NEXT: call @helper
// CHECK: func.func @prefill
// CHECK: diecast.launch [@kernels::@decode0]
// CHECK: diecast.launch [@kernels::@negate]
// CHECK: func.func @decode
// CHECK: diecast.launch [@kernels::@decode0]
// CHECK: diecast.launch [@kernels::@negate]
// CHECK: gpu.module @kernels
// CHECK-NEXT: llvm.func @negate(
// CHECK: llvm.func internal @negate.body(
// CHECK: llvm.func @decode0(
// CHECK-NOT: llvm.func
!t = tensor<4xf32>
!w = !diecast.stored<4, bf16>
func.func private @negate(%x: !t, %e: !t) -> !t {
  %y = linalg.map { arith.negf } ins(%x : !t) outs(%e : !t)
  return %y : !t
}
func.func private @helper(%x: !t) -> !t {
  return %x : !t
}
func.func @host(%x: !t) -> !t {
  %y = call @helper(%x) : (!t) -> !t
  return %y : !t
}
func.func @prefill(%w: !w) -> !t attributes {diecast.stage = "diecast-schedule"} {
  %e = tensor.empty() : !t
  %v = diecast.cast other %w {unit = "norm"} : !w -> !t
  %y = diecast.dispatch @negate(%v : !t) into(%e) -> !t
  return %y : !t
}
func.func @decode(%w: !w) -> !t attributes {diecast.stage = "diecast-schedule"} {
  %e = tensor.empty() : !t
  %v = diecast.cast other %w {unit = "norm"} : !w -> !t
  %y = diecast.dispatch @negate(%v : !t) into(%e) -> !t
  return %y : !t
}
