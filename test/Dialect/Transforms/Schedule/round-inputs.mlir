// RUN: diecast-opt %s --diecast-round-inputs | FileCheck %s

// An input that has the compute dtype already is left alone.

// CHECK: %[[NARROW:.*]] = diecast.round %arg0 : tensor<2x8xf32> -> tensor<2x8xbf16>
// CHECK-NEXT: diecast.fused_gemm %[[NARROW]],
// CHECK-NEXT: diecast.fused_gemm %arg0,
!x = tensor<2x8xf32>
!w = !diecast.stored<8x8, bf16>
func.func @f(%x: !x, %w: !w) -> (!x, !x) attributes {diecast.stage = "diecast-insert-guards"} {
  %a = diecast.fused_gemm %x, %w axis 1 offsets [0, 0] compute bf16 output bf16 into %x : !x, !w -> !x
  %b = diecast.fused_gemm %x, %w axis 1 offsets [0, 0] compute f32 output f32 into %x : !x, !w -> !x
  return %a, %b : !x, !x
}
