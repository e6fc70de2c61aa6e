// RUN: diecast-opt %s --split-input-file --verify-diagnostics

!t = tensor<2x4xf32>
!w = !diecast.stored<8x4, bf16>
func.func @f(%x: !t, %w: !w) {
  // expected-error @+1 {{has more offsets than its weight has axes}}
  %y = diecast.fused_gemm %x, %w axis 1 offsets [0, 0, 0] compute bf16 output bf16 into %x : !t, !w -> !t
  return
}

// -----

!t = tensor<2x4xf32>
!w = !diecast.stored<3x4x4, bf16>
func.func @f(%x: !t, %w: !w) {
  // expected-error @+1 {{has an offset of 4 on an axis of size 4}}
  %y = diecast.fused_gemm %x, %w axis 1 offsets [0, 4, 0] compute bf16 output bf16 into %x : !t, !w -> !t
  return
}

// -----

!t = tensor<2x4xf32>
!w = !diecast.stored<3x4x4, bf16>
func.func @f(%x: !t, %w: !w) {
  // expected-error @+1 {{reads past the end of its weight}}
  %y = diecast.fused_gemm %x, %w axis 1 offsets [2, 1, 0] compute bf16 output bf16 into %x : !t, !w -> !t
  return
}

// -----

!t = tensor<2x4xf32>
!w = !diecast.stored<3x4x4, bf16>
func.func @f(%x: !t, %w: !w, %experts: tensor<2xi64>) {
  // expected-error @+1 {{needs two offsets, since it has experts}}
  %y = diecast.fused_gemm %x, %w[%experts] axis 1 offsets [0, 0, 0] compute bf16 output bf16 into %x
      : !t, !w, tensor<2xi64> -> !t
  return
}
