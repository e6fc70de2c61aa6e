// RUN: diecast-opt %s --split-input-file --diecast-lower-to-gpu=target=sm_80 | FileCheck %s

// A thread decodes each element, scales it in fp32, and rounds it once.

// CHECK-LABEL: func.func @cast
// CHECK: diecast.launch [@kernels::@decode0] blocks(%{{.*}}) () reading(%[[ALL:.*]] of %arg0 : {{.*}} sizes(%[[ALL]])
// CHECK: llvm.func @decode0({{.*}}diecast.threads = 256
// CHECK: llvm.load {{.*}} : !llvm.ptr<1> -> i8
// CHECK: llvm.load {{.*}} : !llvm.ptr<1> -> i32
// CHECK: llvm.fmul
// CHECK: llvm.fptrunc {{.*}} : f32 to bf16
!w = !diecast.stored<20x16, fp8_e4m3:channel>
func.func @cast(%w: !w) -> tensor<20x16xbf16> attributes {diecast.stage = "diecast-schedule"} {
  %y = diecast.cast other %w {unit = "norm"} : !w -> tensor<20x16xbf16>
  return %y : tensor<20x16xbf16>
}

// -----

// CHECK-LABEL: func.func @plain
// CHECK: llvm.load {{.*}} : !llvm.ptr<1> -> f16
// CHECK: llvm.fpext {{.*}} : f16 to f32
!w = !diecast.stored<16, fp16>
func.func @plain(%w: !w) -> tensor<16xf32> attributes {diecast.stage = "diecast-schedule"} {
  %y = diecast.cast other %w {unit = "norm"} : !w -> tensor<16xf32>
  return %y : tensor<16xf32>
}

// -----

// A lookup reads only its 3 rows, and records an index outside the table.

// CHECK-LABEL: func.func @lookup
// CHECK: %[[READS:.*]] = arith.constant 48 : index
// CHECK: diecast.launch [@kernels::@lookup0] {{.*}} (%arg1 : tensor<3xi64>) reading(%[[READS]] of %arg0
// CHECK: llvm.func @lookup0({{.*}}"an index is out of range for a table of 20 rows"
// CHECK: llvm.load {{.*}} : !llvm.ptr<1> -> i8
// CHECK: llvm.atomicrmw umin
!w = !diecast.stored<20x16, fp8_e5m2>
func.func @lookup(%w: !w, %ids: tensor<3xi64>, %e: tensor<3x16xf32>) -> tensor<3x16xf32>
    attributes {diecast.stage = "diecast-schedule"} {
  %y = diecast.lookup %w[%ids] into %e : !w, tensor<3xi64> -> tensor<3x16xf32>
  return %y : tensor<3x16xf32>
}
