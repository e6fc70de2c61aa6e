// RUN: diecast-opt %s --split-input-file --verify-diagnostics

!y = tensor<4x8xf32>
func.func @f(%e: !y) {
  // expected-error @+1 {{needs a diecast.fused_gemm}}
  %r = diecast.merged_gemm -> !y {
    diecast.yield %e : !y
  }
  return
}

// -----

!x = tensor<4x64xf32>
!y = tensor<4x8xf32>
!w = !diecast.stored<8x64, bf16>
func.func @f(%x: !x, %w: !w, %e: !y) {
  // expected-error @+1 {{cannot hold this 'math.exp'}}
  %r = diecast.merged_gemm -> !y {
    %a = diecast.fused_gemm %x, %w axis 1 offsets [0, 0] compute bf16 output bf16 into %e : !x, !w -> !y
    %b = math.exp %a : !y
    diecast.yield %b : !y
  }
  return
}

// -----

!x = tensor<4x64xf32>
!y = tensor<4x8xf32>
!w = !diecast.stored<8x64, bf16>
func.func @f(%x: !x, %w: !w, %e: !y, %x2: !x) {
  // expected-error @+1 {{needs products that agree in their input, axis, dtypes, and their weights' format, columns and scales along that axis}}
  %r:2 = diecast.merged_gemm -> !y, !y {
    %a = diecast.fused_gemm %x, %w axis 1 offsets [0, 0] compute bf16 output bf16 into %e : !x, !w -> !y
    %b = diecast.fused_gemm %x2, %w axis 1 offsets [0, 0] compute bf16 output bf16 into %e : !x, !w -> !y
    diecast.yield %a, %b : !y, !y
  }
  return
}

// -----

!x = tensor<4x64xf32>
!y = tensor<4x8xf32>
!w = !diecast.stored<8x64, bf16>
func.func @f(%x: !x, %w: !w, %e: !y, %h: !diecast.stored<8x64, fp16>) {
  // expected-error @+1 {{needs products that agree}}
  %r:2 = diecast.merged_gemm -> !y, !y {
    %a = diecast.fused_gemm %x, %w axis 1 offsets [0, 0] compute bf16 output bf16 into %e : !x, !w -> !y
    %b = diecast.fused_gemm %x, %h axis 1 offsets [0, 0] compute bf16 output bf16 into %e : !x, !diecast.stored<8x64, fp16> -> !y
    diecast.yield %a, %b : !y, !y
  }
  return
}

// -----

// One scale serves all of the first sum, and the second parameter has two.
!x = tensor<4x64xf32>
!y = tensor<4x8xf32>
!w = !diecast.stored<64x8, fp8_e4m3:block per 64x8>
!h = !diecast.stored<256x8, fp8_e4m3:block per 128x8>
func.func @f(%x: !x, %w: !w, %h: !h, %e: !y) {
  // expected-error @+1 {{needs products that agree}}
  %r:2 = diecast.merged_gemm -> !y, !y {
    %a = diecast.fused_gemm %x, %w axis 0 offsets [0, 0] compute bf16 output bf16 into %e : !x, !w -> !y
    %b = diecast.fused_gemm %x, %h axis 0 offsets [0, 0] compute bf16 output bf16 into %e : !x, !h -> !y
    diecast.yield %a, %b : !y, !y
  }
  return
}

// -----

!v = tensor<64xf32>
!u = tensor<8xf32>
!f = tensor<?xf32>
!w = !diecast.stored<8x64, bf16>
func.func @f(%x: !v, %w: !w, %e: !u, %o: !f) {
  // expected-error @+1 {{needs products whose operands come from outside it}}
  %r:2 = diecast.merged_gemm -> !u, !u {
    %a = diecast.fused_gemm %x, %w axis 1 offsets [0, 0] compute bf16 output bf16 into %e : !v, !w -> !u
    %b = diecast.fused_gemm %x, %w bias(%a : !u) axis 1 offsets [0, 0] compute bf16 output bf16 into %e : !v, !w -> !u
    diecast.yield %a, %b : !u, !u
  }
  return
}

// -----

!x = tensor<4x64xf32>
!y = tensor<4x8xf32>
!w = !diecast.stored<8x64, bf16>
func.func @f(%x: !x, %w: !w, %e: !y) {
  // expected-error @+1 {{must give its epilogue's result, or else its products}}
  %r:2 = diecast.merged_gemm -> !y, !y {
    %a = diecast.fused_gemm %x, %w axis 1 offsets [0, 0] compute bf16 output bf16 into %e : !x, !w -> !y
    %b = diecast.fused_gemm %x, %w axis 1 offsets [0, 0] compute bf16 output bf16 into %e : !x, !w -> !y
    diecast.yield %b, %a : !y, !y
  }
  return
}

// -----

!x = tensor<4x64xf32>
!y = tensor<4x8xf32>
!w = !diecast.stored<8x64, bf16>
func.func @f(%x: !x, %w: !w, %e: !y) {
  // expected-error @+1 {{needs an epilogue with one result, on float tensors of one dynamic axis}}
  %r = diecast.merged_gemm -> !y {
    %a = diecast.fused_gemm %x, %w axis 1 offsets [0, 0] compute bf16 output bf16 into %e : !x, !w -> !y
    %d = diecast.dispatch @k(%a : !y) into(%e) -> !y
    diecast.yield %d : !y
  }
  return
}

// -----

!v = tensor<64xf32>
!u = tensor<8xf32>
!f = tensor<?xf32>
!w = !diecast.stored<8x64, bf16>
func.func @f(%x: !v, %w: !w, %e: !u, %o: !f) {
  // expected-error @+1 {{needs an epilogue that takes the products first, and those of one type}}
  %r = diecast.merged_gemm -> !f {
    %a = diecast.fused_gemm %x, %w axis 1 offsets [0, 0] compute bf16 output bf16 into %e : !v, !w -> !u
    %af = tensor.cast %a : !u to !f
    %d = diecast.dispatch @k(%o, %af : !f, !f) into(%o) -> !f
    diecast.yield %d : !f
  }
  return
}

// -----

!v = tensor<64xf32>
!u = tensor<8xf32>
!f = tensor<?xf32>
!w = !diecast.stored<8x64, bf16>
func.func @f(%x: !v, %w: !w, %e: !u, %o: !f) {
  // expected-error @+1 {{needs one or two products for an epilogue, found 3}}
  %r = diecast.merged_gemm -> !f {
    %a = diecast.fused_gemm %x, %w axis 1 offsets [0, 0] compute bf16 output bf16 into %e : !v, !w -> !u
    %b = diecast.fused_gemm %x, %w axis 1 offsets [0, 0] compute bf16 output bf16 into %e : !v, !w -> !u
    %c = diecast.fused_gemm %x, %w axis 1 offsets [0, 0] compute bf16 output bf16 into %e : !v, !w -> !u
    %af = tensor.cast %a : !u to !f
    %bf = tensor.cast %b : !u to !f
    %cf = tensor.cast %c : !u to !f
    %d = diecast.dispatch @k(%af, %bf, %cf : !f, !f, !f) into(%o) -> !f
    diecast.yield %d : !f
  }
  return
}

// -----

func.func @experts(%x: tensor<2x4xf32>, %w: !diecast.stored<3x4x4, bf16>, %i: tensor<2xi64>) {
  // expected-error @+1 {{cannot hold a product with experts}}
  %y = diecast.merged_gemm -> tensor<2x4xf32> {
    %a = diecast.fused_gemm %x, %w[%i] axis 1 offsets [0, 0] compute bf16 output bf16 into %x
        : tensor<2x4xf32>, !diecast.stored<3x4x4, bf16>, tensor<2xi64> -> tensor<2x4xf32>
    diecast.yield %a : tensor<2x4xf32>
  }
  return
}
