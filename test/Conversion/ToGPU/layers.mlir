// RUN: diecast-opt %s --diecast-lower-to-gpu=target=sm_90a | FileCheck %s

// The layers of a stack share a kernel, whose last size is the layer's first row.
// TMA sees a shard as rows of the layers' matrices.

// CHECK-LABEL: func.func @layers(
// CHECK: diecast.launch [@kernels::@gemm16_0] {{.*}}, %c0{{[_0-9]*}}) into
// CHECK: diecast.launch [@kernels::@gemm16_0] {{.*}}, %c96{{[_0-9]*}}) into
// CHECK: llvm.func @gemm16_0({{.*}}shard_box = array<i64: {{[0-9]+}}, {{[0-9]+}}, 48>
!t = tensor<4x48xbf16>
!w = !diecast.stored<3x48x48, fp8_e4m3:channel per 1x48x1>
func.func @layers(%x: !t, %w: !w) -> !t attributes {diecast.stage = "diecast-schedule"} {
  %e = tensor.empty() : !t
  %h = diecast.fused_gemm %x, %w axis 0 offsets [0, 0, 0] compute bf16 output bf16 into %e : !t, !w -> !t
  %y = diecast.fused_gemm %h, %w axis 0 offsets [2, 0, 0] compute bf16 output bf16 into %e : !t, !w -> !t
  return %y : !t
}
