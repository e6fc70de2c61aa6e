// RUN: diecast-opt %s --split-input-file --verify-diagnostics

// The ops that have a form on memrefs.

func.func @mixed(%x: tensor<2x4xf32>, %w: !diecast.stored<4x4, bf16>, %out: memref<2x4xf32>) {
  // expected-error @below {{cannot mix tensors and memrefs}}
  diecast.fused_gemm %x, %w axis 1 offsets [0, 0] compute bf16 output bf16 into %out
      : tensor<2x4xf32>, !diecast.stored<4x4, bf16> -> memref<2x4xf32>
  return
}

// -----

func.func @strided(%w: !diecast.stored<4, bf16>, %out: memref<4xf32, strided<[2]>>) {
  // expected-error @below {{must be dense memref}}
  diecast.decode %w into %out : !diecast.stored<4, bf16> -> memref<4xf32, strided<[2]>>
  return
}

// -----

func.func @no_table(%w: !diecast.stored<4, bf16>, %ids: memref<2xi64>, %out: memref<2xf32>) {
  // expected-error @below {{needs a table of rank 2}}
  diecast.decode %w[%ids] into %out : !diecast.stored<4, bf16>, memref<2xi64> -> memref<2xf32>
  return
}

// -----

func.func @wrong_shape(%w: !diecast.stored<4x8, bf16>, %ids: memref<2xi64>, %out: memref<4x8xf32>) {
  // expected-error @below {{needs a destination in the shape of what it decodes}}
  diecast.decode %w[%ids] into %out : !diecast.stored<4x8, bf16>, memref<2xi64> -> memref<4x8xf32>
  return
}
