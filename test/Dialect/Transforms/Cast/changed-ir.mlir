// What another pass has changed beyond the reach of marks is refused.

// RUN: diecast-opt %s --split-input-file --diecast-layerwise-cast --verify-diagnostics

!t = tensor<4x4xf32>
func.func @tiled_product(%x: !t) -> !t attributes {diecast.stage = "diecast-apply-policy"} {
  %s = scf.execute_region -> !t {
    %0 = linalg.matmul ins(%x, %x : !t, !t) outs(%x : !t) -> !t
    scf.yield %0 : !t
  }
  // expected-error @+1 {{expected a contraction before this mark of unit "attn"; another pass has changed this IR, so run that pass before diecast-import}}
  %m = diecast.mark %s scores "attn" compute bf16 : !t
  return %m : !t
}

// -----

!t = tensor<4xbf16>
func.func @decomposed_op(%x: !t) -> !t attributes {diecast.stage = "diecast-apply-policy"} {
  // expected-error @+1 {{expected a diecast.mark after this 'linalg.exp', for its scope and dtypes; another pass}}
  %e = linalg.exp ins(%x : !t) outs(%x : !t) -> !t
  %y = linalg.div ins(%e, %x : !t, !t) outs(%x : !t) -> !t
  %m = diecast.mark %y fp32_math : !t
  return %m : !t
}

// -----

!t = tensor<4xf32>
diecast.param @w : !t channels [] storage<fp32> gather<fp32> reduce<fp32> wire<fp32>
func.func @shared_use(%w: !t {diecast.param = @w}) -> (!t, !t) attributes {diecast.stage = "diecast-apply-policy"} {
  // expected-error @+1 {{must reach exactly one consumer; another pass}}
  %u = diecast.use 0 other %w compute f32 output f32 {unit = "."} : !t
  return %u, %u : !t, !t
}

// -----

!t = tensor<4xf32>
diecast.param @w : !t channels [] storage<fp32> gather<fp32> reduce<fp32> wire<fp32>
func.func @lost_contraction(%w: !t {diecast.param = @w}) -> !t attributes {diecast.stage = "diecast-apply-policy"} {
  // expected-error @+1 {{is of a weight, so must reach a contraction; another pass}}
  %u = diecast.use 0 weight %w compute bf16 output bf16 {unit = "."} : !t
  return %u : !t
}
