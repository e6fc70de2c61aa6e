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

// -----

!half = tensor<4x4xf16>
func.func @own_product(%x: !half, %w: !diecast.stored<4x4, fp8_e4m3>) {
  diecast.unit "u" compute bf16 {
    // expected-error @+1 {{computes in 'f16', but unit 'u' in 'bf16'}}
    %y = diecast.fused_gemm %x, %w axis 1 offsets [0, 0] compute f16 output f16 into %x
        : !half, !diecast.stored<4x4, fp8_e4m3> -> !half
  }
  return
}

// -----

!half = tensor<4x4xf16>
func.func @own_matmul(%x: !half) {
  diecast.unit "u" compute bf16 {
    // expected-error @+1 {{computes in 'f16', but unit 'u' in 'bf16'}}
    %y = diecast.matmul %x, %x axis 1 into %x : !half, !half -> !half
  }
  return
}

// -----

func.func @widened_by_roundings(%x: tensor<4xf16>, %zero: tensor<f32>) {
  diecast.unit "u" compute bf16 {
    // expected-error @+1 {{computes in 'f16', but unit 'u' in 'bf16'}}
    %y = linalg.generic {iterator_types = ["reduction"],
        indexing_maps = [affine_map<(k) -> (k)>, affine_map<(k) -> (k)>, affine_map<(k) -> ()>]}
        ins(%x, %x : tensor<4xf16>, tensor<4xf16>) outs(%zero : tensor<f32>) {
    ^bb0(%a: f16, %b: f16, %sum: f32):
      %unused = arith.constant 0.0 : f32
      %c = diecast.round %a : f16 -> f32
      %d = diecast.round %b : f16 -> f32
      %product = arith.mulf %c, %d : f32
      %next = arith.addf %sum, %product : f32
      linalg.yield %next : f32
    } -> tensor<f32>
  }
  return
}

// -----

func.func @leaves_through_views(%s: !diecast.stored<4x4, fp8_e4m3>) {
  %y = diecast.unit "u" compute bf16 -> tensor<16xf32> {
    // expected-error @+1 {{gives a wide weight that leaves its unit}}
    %w = diecast.cast weight %s : !diecast.stored<4x4, fp8_e4m3> -> tensor<4x4xbf16>
    %wide = diecast.round %w : tensor<4x4xbf16> -> tensor<4x4xf32>
    %flat = tensor.collapse_shape %wide [[0, 1]] : tensor<4x4xf32> into tensor<16xf32>
    diecast.yield %flat : tensor<16xf32>
  }
  return
}
