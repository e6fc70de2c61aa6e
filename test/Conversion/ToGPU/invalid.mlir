// RUN: diecast-opt %s --split-input-file --verify-diagnostics --diecast-lower-to-gpu=target=sm_80

// expected-error @below {{diecast-lower-to-gpu needs the result of diecast-schedule}}
module {
  func.func @unscheduled() {
    return
  }
}

// -----

!t = tensor<4x264xf32>
func.func @too_deep(%x: !t) -> !t attributes {diecast.stage = "diecast-schedule"} {
  %e = tensor.empty() : !t
  // expected-error @below {{needs static depths from 1 to 256 on a GPU; run diecast-schedule without cpu-steps}}
  %0 = diecast.attention %x, %x, %x layouts ["qd", "kd", "ke", "qe"]
      scale 1.0 compute f32 scores f32 into %e : !t, !t, !t -> !t
  return %0 : !t
}

// -----

func.func @unrounded(%x: tensor<1x16xf32>, %w: !diecast.stored<16x16, bf16>, %e: tensor<1x16xf32>) -> tensor<1x16xf32>
    attributes {diecast.stage = "diecast-schedule"} {
  // expected-error @below {{needs an input of its compute dtype on a GPU; run diecast-schedule with round-inputs=true}}
  %y = diecast.fused_gemm %x, %w axis 1 offsets [0, 0] compute bf16 output f32 into %e
      : tensor<1x16xf32>, !diecast.stored<16x16, bf16> -> tensor<1x16xf32>
  return %y : tensor<1x16xf32>
}

// -----

!x = tensor<1x16xf32>
!w = !diecast.stored<16x16, bf16>
func.func @unrounded_and_merged(%x: !x, %w: !w) -> (!x, !x) attributes {diecast.stage = "diecast-schedule"} {
  %e = tensor.empty() : !x
  %y:2 = diecast.merged_gemm -> !x, !x {
    // expected-error @below {{needs an input of its compute dtype on a GPU}}
    %a = diecast.fused_gemm %x, %w axis 1 offsets [0, 0] compute bf16 output f32 into %e : !x, !w -> !x
    %b = diecast.fused_gemm %x, %w axis 1 offsets [0, 0] compute bf16 output f32 into %e : !x, !w -> !x
    diecast.yield %a, %b : !x, !x
  }
  return %y#0, %y#1 : !x, !x
}

// -----

!flat = tensor<?xf32>
func.func private @opaque(%x: !flat, %e: !flat) -> !flat {
  return %x : !flat
}
!x = tensor<?x16xf32>
!w = !diecast.stored<16x16, fp32>
func.func @opaque_epilogue(%x: !x, %w: !w, %e: !x, %f: !flat) -> !flat attributes {diecast.stage = "diecast-schedule"} {
  // expected-error @below {{needs an epilogue whose kernel is one elementwise linalg.generic}}
  %y = diecast.merged_gemm -> !flat {
    %a = diecast.fused_gemm %x, %w axis 1 offsets [0, 0] compute f32 output f32 into %e : !x, !w -> !x
    %b = tensor.collapse_shape %a [[0, 1]] : !x into !flat
    %r = diecast.dispatch @opaque(%b : !flat) into(%f) -> !flat
    diecast.yield %r : !flat
  }
  return %y : !flat
}

// -----

!w = !diecast.stored<536870912, bf16>
func.func @too_long(%w: !w) -> tensor<536870912xf32> attributes {diecast.stage = "diecast-schedule"} {
  // expected-error @below {{a GPU takes parameters of up to 536866816 rows and columns, found '!diecast.stored<536870912, bf16>'}}
  %y = diecast.cast other %w {unit = "norm"} : !w -> tensor<536870912xf32>
  return %y : tensor<536870912xf32>
}

// -----

!t = tensor<4x4xf32>
func.func @for_a_cpu(%x: !t) -> !t attributes {diecast.stage = "diecast-schedule"} {
  // expected-error @below {{is for a CPU; for a GPU, run diecast-schedule without cpu-steps}}
  %y = diecast.transposed_matmul %x, %x compute f32 into %x : !t, !t -> !t
  return %y : !t
}

// -----

!t = tensor<4xf32>
func.func private @kernel(%x: !t, %e: !t) -> !t {
  %y = linalg.map ins(%x : !t) outs(%e : !t) (%a: f32, %out: f32) {
    // expected-error @below {{unsupported op 'vector.print': it has no GPU lowering}}
    vector.print %a : f32
    linalg.yield %a : f32
  }
  return %y : !t
}
func.func @no_lowering(%x: !t) -> !t attributes {diecast.stage = "diecast-schedule"} {
  %y = diecast.dispatch @kernel(%x : !t) into(%x) -> !t
  return %y : !t
}

// -----

!t = tensor<4xf32>
func.func private @kernel(%x: !t, %e: !t) -> !t {
  // expected-error @below {{op was not bufferized}}
  %y = math.exp %x : !t
  return %y : !t
}
func.func @no_buffers(%x: !t) -> !t attributes {diecast.stage = "diecast-schedule"} {
  %y = diecast.dispatch @kernel(%x : !t) into(%x) -> !t
  return %y : !t
}

// -----

!t = tensor<1x1xbf16>
!w = !diecast.stored<32768x32768x1, bf16>
func.func @too_many_rows(%x: !t, %w: !w) -> !t attributes {diecast.stage = "diecast-schedule"} {
  // expected-error @below {{a GPU takes matrices of up to 536866816 rows, found 1073741824}}
  %y = diecast.fused_gemm %x, %w axis 0 offsets [0, 0, 0] compute bf16 output bf16 into %x : !t, !w -> !t
  return %y : !t
}
