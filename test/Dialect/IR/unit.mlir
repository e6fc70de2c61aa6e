// RUN: diecast-opt %s --split-input-file --verify-diagnostics

func.func @yields_nothing() {
  // expected-error @+1 {{must yield values of its result types}}
  %y = diecast.unit "u" -> f32 {
    diecast.yield
  }
  return
}

// -----

func.func @yields_a_weight(%s: !diecast.stored<8x4, bf16>) {
  %y = diecast.unit "u" compute bf16 -> tensor<8x4xbf16> {
    // expected-error @+1 {{gives a wide weight that leaves its unit}}
    %w = diecast.cast weight %s : !diecast.stored<8x4, bf16> -> tensor<8x4xbf16>
    diecast.yield %w : tensor<8x4xbf16>
  }
  return
}

// -----

func.func @casts_to_two_dtypes(%s: !diecast.stored<8x4, bf16>) {
  diecast.unit "attn" attention compute bf16 {
    %v = diecast.cast weight %s : !diecast.stored<8x4, bf16> -> tensor<8x4xbf16>
    // expected-error @+1 {{computes in 'f16', but unit 'attn' in 'bf16'}}
    %w = diecast.cast weight %s : !diecast.stored<8x4, bf16> -> tensor<8x4xf16>
  }
  return
}

// -----

func.func @leaves_its_dtype_out(%s: !diecast.stored<8x4, bf16>) {
  diecast.unit "attn" attention {
    // expected-error @+1 {{computes in 'bf16', but unit 'attn' has no compute dtype}}
    %v = diecast.cast weight %s : !diecast.stored<8x4, bf16> -> tensor<8x4xbf16>
    %w = diecast.cast weight %s : !diecast.stored<8x4, bf16> -> tensor<8x4xf16>
  }
  return
}

// -----

!b = tensor<2x2xbf16>
!h = tensor<2x2xf16>
!f = tensor<2x2xf32>
func.func @multiplies_in_two_dtypes(%b: !b, %h: !h, %z: !f) {
  diecast.unit "attn" attention compute bf16 {
    %0 = linalg.matmul ins(%b, %b : !b, !b) outs(%z : !f) -> !f
    // expected-error @+1 {{computes in 'f16', but unit 'attn' in 'bf16'}}
    %1 = linalg.matmul ins(%h, %h : !h, !h) outs(%z : !f) -> !f
  }
  return
}

// -----

!b = tensor<2x2xbf16>
!h = tensor<2x2xf16>
!f = tensor<2x2xf32>
func.func @mixes_in_a_region(%b: !b, %h: !h, %z: !f, %c: i1) {
  diecast.unit "attn" attention compute bf16 {
    scf.if %c {
      // expected-error @+1 {{computes in 'f32', but unit 'attn' in 'bf16'}}
      %0 = linalg.matmul ins(%b, %h : !b, !h) outs(%z : !f) -> !f
    }
  }
  return
}

// -----

// A weight must not lose bits on its way to the contraction.

!b = tensor<2x2xbf16>
!f = tensor<2x2xf32>
func.func @rounds_a_weight_twice(%s: !diecast.stored<2x2, fp32>, %b: !b, %z: !f) {
  diecast.unit "fc" compute bf16 {
    // expected-error @+1 {{computes in 'f16', but unit 'fc' in 'bf16'}}
    %w = diecast.cast weight %s : !diecast.stored<2x2, fp32> -> tensor<2x2xf16>
    %r = diecast.round %w : tensor<2x2xf16> -> !b
    %0 = linalg.matmul ins(%b, %r : !b, !b) outs(%z : !f) -> !f
  }
  return
}

// -----

// The innermost unit counts, and an elementwise product is no contraction.

!h = tensor<2x2xf16>
!f = tensor<2x2xf32>
func.func @nests(%h: !h, %z: !f) {
  diecast.unit "a" compute bf16 {
    %0 = linalg.mul ins(%z, %z : !f, !f) outs(%z : !f) -> !f
    diecast.unit "b" compute f16 {
      %1 = linalg.matmul ins(%h, %h : !h, !h) outs(%z : !f) -> !f
    }
  }
  return
}
