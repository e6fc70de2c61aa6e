// RUN: diecast-opt %s --split-input-file --verify-diagnostics

// expected-error @+1 {{expected a format such as bf16 or fp8_e4m3:channel, found 'bf16:channel'}}
func.func private @f(!diecast.stored<4, bf16:channel>)

// -----

// expected-error @+1 {{expected 0 scale extents for bf16, found 1}}
func.func private @f(!diecast.stored<4, bf16 per 4>)

// -----

// expected-error @+1 {{a scale of fp8_e4m3:tensor cannot cover 1 of 8 values}}
func.func private @f(!diecast.stored<8x4, fp8_e4m3:tensor per 1x4>)

// -----

// expected-error @+1 {{a scale of mxfp8:floor cannot cover 64 of 64 values}}
func.func private @f(!diecast.stored<8x64, mxfp8:floor per 1x64>)

// -----

// expected-error @+1 {{a scalar has no rows to shard}}
func.func private @f(!diecast.stored<[], fp32, shard>)

// -----

// expected-error @+1 {{unknown attribute 'diecast.parm' on argument 0; did you mean 'diecast.param'?}}
func.func private @f(tensor<4xf32> {diecast.parm = "w"})

// -----

// expected-error @+1 {{expected a list of strings for 'diecast.aliases' on argument 0}}
func.func private @f(tensor<4xf32> {diecast.aliases = "w"})

// -----

// expected-error @+1 {{expected a string for 'diecast.output' on result 0}}
func.func private @f() -> (tensor<4xf32> {diecast.output = 1})

// -----

// expected-error @+1 {{expected a dictionary of lists of strings for 'diecast.modules'}}
module attributes {diecast.modules = {attn = "Attention"}} {}

// -----

// expected-error @+1 {{expected an array of three i64 for 'diecast.input_box'}}
func.func private @f() attributes {diecast.input_box = array<i64: 64, 64>}

// -----

// expected-error @+1 {{expected a tensor for 'diecast.value' on argument 0}}
func.func private @f(tensor<f32> {diecast.value = 1.0})

// -----

// expected-error @+1 {{has channel axis 2, but rank 1}}
diecast.param @w : tensor<4xf32> channels [2]

// -----

// expected-error @+1 {{needs all of storage, gather, reduce and wire, or none}}
diecast.param @w : tensor<4xf32> channels [] storage<bf16>

// -----

// expected-error @+1 {{which is not fp32, bf16 or fp16}}
diecast.param @w : tensor<4xi64> channels [] storage<bf16> gather<bf16> reduce<fp32> wire<bf16>

// -----

func.func @f() {
  %e = tensor.empty() : tensor<4xf32>
  // expected-error @+1 {{must use a function's argument}}
  %u = diecast.use 0 other %e compute f32 output f32 : tensor<4xf32>
  return
}

// -----

func.func @f(%w: tensor<4xf32>) {
  // expected-error @+1 {{the dtype 'f8E4M3FN'}}
  %u = diecast.use 0 other %w compute f8E4M3FN output f32 : tensor<4xf32>
  return
}

// -----

func.func @f(%s: !diecast.stored<8x4, bf16>) {
  // expected-error @+1 {{must lie in a diecast.unit, or name its unit}}
  %w = diecast.cast weight %s : !diecast.stored<8x4, bf16> -> tensor<8x4xbf16>
  return
}

// -----

func.func @f(%s: !diecast.stored<8x4, bf16>) {
  // expected-error @+1 {{must keep the parameter's shape}}
  %w = diecast.cast weight %s {unit = "u"} : !diecast.stored<8x4, bf16> -> tensor<4x8xbf16>
  return
}

// -----

func.func @f(%s: !diecast.stored<8x4, bf16, shard>) {
  // expected-error @+1 {{must be stored parameter that is not a shard}}
  %w = diecast.cast weight %s {unit = "u"} : !diecast.stored<8x4, bf16, shard> -> tensor<8x4xbf16>
  return
}

// -----

func.func @f(%x: f32) {
  // expected-error @+1 {{needs both a role and a unit, or else neither and no compute}}
  %y = diecast.mark %x compute bf16 : f32
  return
}

// -----

// expected-error @+1 {{failed to satisfy constraint: dictionary of strings}}
diecast.param @w : tensor<4xf32> channels [] {rules = {storage = 3}}

// -----

// expected-error @+1 {{expected a list of units for 'diecast.units'}}
module attributes {diecast.units = [{path = "fc", attention = false, compute = i8, notes = []}]} {}

// -----

// expected-error @+1 {{expected a list of warnings for 'diecast.warnings'}}
module attributes {diecast.warnings = [{code = "tied-storage"}]} {}

// -----

func.func @f(%x: tensor<2x4xf32>, %w: !diecast.stored<3x4x4, bf16>, %i: tensor<2xi64>, %b: tensor<4xf32>) {
  // expected-error @+1 {{cannot have both experts and a bias}}
  %y = diecast.fused_gemm %x, %w[%i] bias(%b : tensor<4xf32>) axis 1 offsets [0, 0] compute bf16 output bf16 into %x
      : tensor<2x4xf32>, !diecast.stored<3x4x4, bf16>, tensor<2xi64> -> tensor<2x4xf32>
  return
}

// -----

func.func @f(%a: tensor<2x4xf32>, %i: index) {
  // expected-error @+1 {{must be causal to have a shift or a window}}
  %y = diecast.attention %a, %a, %a layouts ["qd", "kd", "ke", "qe"] scale 1.0 compute f32 scores f32 shift(%i) into %a
      : tensor<2x4xf32>, tensor<2x4xf32>, tensor<2x4xf32> -> tensor<2x4xf32>
  return
}

// -----

func.func @f(%s: !diecast.stored<4, bf16, shard>) -> !diecast.stored<4, bf16> {
  %t = diecast.gather_start "g" %s : !diecast.stored<4, bf16, shard>
  %g = diecast.gather_wait %t : !diecast.stored<4, bf16>
  // expected-error @+1 {{reads a stored parameter}}
  %y = scf.execute_region -> !diecast.stored<4, bf16> { scf.yield %g : !diecast.stored<4, bf16> }
  diecast.release %t
  return %y : !diecast.stored<4, bf16>
}

// -----

func.func @f(%s: !diecast.stored<8x4, bf16, shard>) {
  // expected-error @+1 {{may change only the format}}
  %e = diecast.encode %s : !diecast.stored<8x4, bf16, shard> -> !diecast.stored<8x4, bf16>
  return
}

// -----

func.func @f(%s: !diecast.stored<8x4, bf16, shard>) {
  // expected-error @+1 {{needs one wait and then one release}}
  %t = diecast.gather_start "g" %s : !diecast.stored<8x4, bf16, shard>
  %g = diecast.gather_wait %t : !diecast.stored<8x4, bf16>
  return
}

// -----

func.func @f(%s: !diecast.stored<8x4, bf16, shard>) {
  %t = diecast.gather_start "g" %s : !diecast.stored<8x4, bf16, shard>
  // expected-error @+1 {{must give the whole of each shard}}
  %g = diecast.gather_wait %t : !diecast.stored<8x4, fp32>
  diecast.release %t
  return
}

// -----

func.func @f(%s: !diecast.stored<8x4, bf16, shard>) {
  %t = diecast.gather_start "g" %s : !diecast.stored<8x4, bf16, shard>
  %g = diecast.gather_wait %t : !diecast.stored<8x4, bf16>
  diecast.release %t
  // expected-error @+1 {{reads group 'g' after its release}}
  %w = diecast.cast weight %g {unit = "u"} : !diecast.stored<8x4, bf16> -> tensor<8x4xbf16>
  return
}

// -----

func.func @f(%x: tensor<2x4xf32>, %w: !diecast.stored<8x4, bf16>, %e: tensor<3x8xf32>) {
  // expected-error @+1 {{needs shapes [..., k] and [..., n]}}
  %y = diecast.fused_gemm %x, %w axis 1 offsets [0, 0] compute bf16 output bf16 into %e
      : tensor<2x4xf32>, !diecast.stored<8x4, bf16> -> tensor<3x8xf32>
  return
}

// -----

func.func @f(%x: tensor<2x4xf32>, %w: !diecast.stored<8x4, bf16>, %e: tensor<2x8xf32>, %b: tensor<4xf32>) {
  // expected-error @+1 {{needs a bias of shape [8]}}
  %y = diecast.fused_gemm %x, %w bias(%b : tensor<4xf32>) axis 1 offsets [0, 0] compute bf16 output bf16 into %e
      : tensor<2x4xf32>, !diecast.stored<8x4, bf16> -> tensor<2x8xf32>
  return
}

// -----

func.func @f(%x: tensor<2x4xf32>, %w: !diecast.stored<8x4, bf16>, %e: tensor<2x8xf32>) {
  // expected-error @+1 {{reads past the end of its weight}}
  %y = diecast.fused_gemm %x, %w axis 1 offsets [1, 0] compute bf16 output bf16 into %e
      : tensor<2x4xf32>, !diecast.stored<8x4, bf16> -> tensor<2x8xf32>
  return
}

// -----

func.func @f(%x: tensor<2x8xf32>, %w: !diecast.stored<8x64, mxfp8>, %e: tensor<2x64xf32>) {
  // expected-error @+1 {{has a scale that varies along the contraction}}
  %y = diecast.fused_gemm %x, %w axis 0 offsets [0, 0] compute bf16 output bf16 into %e
      : tensor<2x8xf32>, !diecast.stored<8x64, mxfp8> -> tensor<2x64xf32>
  return
}

// -----

func.func @f(%w: !diecast.stored<6x64, mxfp8, shard>) {
  // expected-error @+1 {{must be stored parameter that is not a shard}}
  %s = diecast.scales %w layout "cuda" : !diecast.stored<6x64, mxfp8, shard> -> tensor<128x4xi8>
  return
}

// -----

func.func @f(%w: !diecast.stored<6x64, mxfp8>) {
  // expected-error @+1 {{must give 'tensor<6x2xi8>'}}
  %s = diecast.scales %w layout "hip" : !diecast.stored<6x64, mxfp8> -> tensor<128x4xi8>
  return
}

// -----

func.func @f(%w: !diecast.stored<6x64, mxfp8>) {
  // expected-error @+1 {{needs one of the layouts 'cuda' 'hip'}}
  %s = diecast.scales %w layout "metal" : !diecast.stored<6x64, mxfp8> -> tensor<6x2xi8>
  return
}

// -----

func.func @f(%w: !diecast.stored<6x64, bf16>) {
  // expected-error @+1 {{needs a matrix or a stack of matrices in mxfp8}}
  %s = diecast.scales %w layout "hip" : !diecast.stored<6x64, bf16> -> tensor<6x2xi8>
  return
}

// -----

func.func @f(%g: tensor<2xf32>) {
  // expected-error @+1 {{needs one gradient for each of its parameters}}
  %t = diecast.reduce_start "." ["a", "b"] %g : tensor<2xf32>
  return
}

// -----

func.func @f(%g: tensor<2xf32>, %h: tensor<2xbf16>) {
  // expected-error @+1 {{needs gradients of one dtype}}
  %t = diecast.reduce_start "." ["a", "b"] %g, %h : tensor<2xf32>, tensor<2xbf16>
  return
}

// -----

func.func @f(%g: tensor<2xf32>) {
  // expected-error @+1 {{needs one wait}}
  %t = diecast.reduce_start "." ["a"] %g : tensor<2xf32>
  return
}

// -----

func.func @f(%g: tensor<2xf32>) {
  %t = diecast.reduce_start "." ["a"] %g : tensor<2xf32>
  // expected-error @+1 {{must give a shard of each gradient}}
  %d = diecast.reduce_wait %t : !diecast.stored<2, fp32>
  return
}

// -----

func.func @f(%w: !diecast.stored<8, bf16>, %i: tensor<2xi64>, %e: tensor<2xf32>) {
  // expected-error @+1 {{needs a table of rank 2}}
  %y = diecast.lookup %w[%i] into %e : !diecast.stored<8, bf16>, tensor<2xi64> -> tensor<2xf32>
  return
}

// -----

func.func @f(%w: !diecast.stored<8x4, bf16>, %i: tensor<2xi64>, %e: tensor<3x4xf32>) {
  // expected-error @+1 {{must give one row for each index}}
  %y = diecast.lookup %w[%i] into %e : !diecast.stored<8x4, bf16>, tensor<2xi64> -> tensor<3x4xf32>
  return
}

// -----

func.func @f(%a: tensor<2x2xf32>, %b: tensor<2x2xbf16>, %e: tensor<2x2xf32>) {
  // expected-error @+1 {{needs operands of one dtype}}
  %y = diecast.matmul %a, %b axis 0 into %e : tensor<2x2xf32>, tensor<2x2xbf16> -> tensor<2x2xf32>
  return
}

// -----

func.func @f(%a: tensor<2x2xf32>, %b: tensor<2xf32>, %e: tensor<2xf32>) {
  // expected-error @+1 {{has an operand of too low a rank}}
  %y = diecast.matmul %a, %b axis 0 into %e : tensor<2x2xf32>, tensor<2xf32> -> tensor<2xf32>
  return
}

// -----

func.func @f(%a: tensor<2x3xf32>, %b: tensor<2x3xf32>, %e: tensor<2x3xf32>) {
  // expected-error @+1 {{has shapes that do not multiply}}
  %y = diecast.matmul %a, %b axis 0 into %e : tensor<2x3xf32>, tensor<2x3xf32> -> tensor<2x3xf32>
  return
}

// -----

func.func @f(%a: tensor<2xf32>, %e: tensor<2x2xf32>) {
  // expected-error @+1 {{needs matrices, or batches of them, of one rank}}
  %y = diecast.transposed_matmul %a, %e compute bf16 into %e : tensor<2xf32>, tensor<2x2xf32> -> tensor<2x2xf32>
  return
}

// -----

func.func @f(%a: tensor<2x3xf32>, %b: tensor<3x2xf32>, %e: tensor<2x2xf32>) {
  // expected-error @+1 {{has shapes that do not multiply}}
  %y = diecast.transposed_matmul %a, %b compute bf16 into %e : tensor<2x3xf32>, tensor<3x2xf32> -> tensor<2x2xf32>
  return
}

// -----

func.func @f(%x: tensor<2x4xf32>, %w: !diecast.stored<8x4, bf16>, %i: tensor<2xi64>, %e: tensor<2x8xf32>) {
  // expected-error @+1 {{needs a stack of rank 3}}
  %y = diecast.fused_gemm %x, %w[%i] axis 1 offsets [0, 0] compute bf16 output bf16 into %e
      : tensor<2x4xf32>, !diecast.stored<8x4, bf16>, tensor<2xi64> -> tensor<2x8xf32>
  return
}

// -----

func.func @f(%w: tensor<3x8x4xf32>, %i: tensor<2xi64>) {
  // expected-error @+1 {{must give one matrix of a static stack for each number}}
  %y = diecast.pick %w[%i] : tensor<3x8x4xf32>, tensor<2xi64> -> tensor<3x8x4xf32>
  return
}

// -----

func.func @f(%n: index) {
  // expected-error @+1 {{needs one count of blocks for each kernel}}
  diecast.launch [@a, @b] blocks(%n) () into()
  return
}

// -----

func.func @f(%a: tensor<2x4xf32>) {
  // expected-error @+1 {{needs a layout for each of its 4 tensors}}
  %y = diecast.attention %a, %a, %a layouts ["qd"] scale 1.0 compute f32 scores f32 into %a
      : tensor<2x4xf32>, tensor<2x4xf32>, tensor<2x4xf32> -> tensor<2x4xf32>
  return
}

// -----

func.func @f(%a: tensor<2x4xf32>) {
  // expected-error @+1 {{cannot lay out 'tensor<2x4xf32>' as 'dk'}}
  %y = diecast.attention %a, %a, %a layouts ["qd", "dk", "ke", "qe"] scale 1.0 compute f32 scores f32 into %a
      : tensor<2x4xf32>, tensor<2x4xf32>, tensor<2x4xf32> -> tensor<2x4xf32>
  return
}

// -----

func.func @f(%a: tensor<2x4xf32>, %i: index) {
  // expected-error @+1 {{has no axis 2}}
  %y = diecast.update %a into %a axis 2 at %i : tensor<2x4xf32> into tensor<2x4xf32>
  return
}

// -----

func.func @f(%a: tensor<1x3xf32>, %b: tensor<2x4xf32>, %i: index) {
  // expected-error @+1 {{needs a part that spans the state's other axes}}
  %y = diecast.update %a into %b axis 0 at %i : tensor<1x3xf32> into tensor<2x4xf32>
  return
}
