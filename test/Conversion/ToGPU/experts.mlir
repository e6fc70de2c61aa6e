// RUN: diecast-opt %s --split-input-file --diecast-lower-to-gpu=target=sm_90a | FileCheck %s --implicit-check-not=wgmma

// Rows are sorted by expert once, by a warp for each, however many products use those numbers.
// TMA cannot collect an expert's rows, so sm_90a uses mma.sync too.

// CHECK-LABEL: func.func @experts
// CHECK: %[[ROUTES:.*]] = diecast.launch [@kernels::@route0] blocks(%c4{{.*}}) (%arg1 : {{.*}} -> tensor<11xi32>
// CHECK: %[[FIRST:.*]]:2 = diecast.launch [@kernels::@experts16_0] {{.*}} (%arg0, %[[ROUTES]] :
// CHECK-NOT: @route
// CHECK: diecast.launch [@kernels::@experts16_0] {{.*}} (%[[FIRST]]#0, %[[ROUTES]] :
// CHECK: llvm.func @route0({{.*}}diecast.failures = ["an index is out of range for a stack of 4 experts"], diecast.threads = 32
// CHECK-COUNT-2: nvvm.vote.sync ballot
// CHECK: llvm.func @experts16_0
// CHECK: nvvm.mma.sync
!x = tensor<6x16xbf16>
!stack = !diecast.stored<4x16x16, fp8_e4m3:channel per 1x1x16>
func.func @experts(%x: !x, %ids: tensor<6xi64>, %w: !stack) -> !x attributes {diecast.stage = "diecast-schedule"} {
  %e = tensor.empty() : !x
  %h = diecast.fused_gemm %x, %w[%ids] axis 1 offsets [0, 0] compute bf16 output bf16 into %e
      : !x, !stack, tensor<6xi64> -> !x
  %y = diecast.fused_gemm %h, %w[%ids] axis 1 offsets [0, 0] compute bf16 output bf16 into %e
      : !x, !stack, tensor<6xi64> -> !x
  return %y : !x
}
