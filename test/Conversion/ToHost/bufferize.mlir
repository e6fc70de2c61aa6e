// RUN: diecast-opt %s --one-shot-bufferize=bufferize-function-boundaries | diecast-opt | FileCheck %s
// RUN: mlir-opt %s --load-dialect-plugin=%plugin --one-shot-bufferize=bufferize-function-boundaries | FileCheck %s
// RUN: diecast-opt %s --one-shot-bufferize=bufferize-function-boundaries --emit-bytecode \
// RUN:   | diecast-opt --canonicalize --cse --buffer-deallocation-pipeline | FileCheck %s --check-prefix=FREED

!stored = !diecast.stored<8x32, fp8_e4m3>

// An argument has any layout, and the kernels need a dense one.
// CHECK-LABEL: @product(
// CHECK:   %[[X:.*]] = memref.alloc(%{{.*}}) {{.*}} : memref<?x32xf32>
// CHECK:   memref.copy %arg0, %[[X]]
// CHECK:   %[[Y:.*]] = memref.alloc(%{{.*}}) {{.*}} : memref<?x8xf32>
// CHECK:   diecast.fused_gemm %[[X]], %arg1 {{.*}} into %[[Y]] : memref<?x32xf32>, {{.*}} -> memref<?x8xf32>
// CHECK:   memref.copy %[[Y]], %arg2

// The op's effects keep it, and free its buffers after it.
// FREED-LABEL: @product(
// FREED:   diecast.fused_gemm %[[X:[^,]*]],
// FREED:   memref.dealloc %[[X]]
func.func @product(%x: tensor<?x32xf32>, %w: !stored, %out: tensor<?x8xf32>) -> tensor<?x8xf32> {
  %y = diecast.fused_gemm %x, %w axis 1 offsets [0, 0] compute bf16 output bf16 into %out
      : tensor<?x32xf32>, !stored -> tensor<?x8xf32>
  return %y : tensor<?x8xf32>
}

// A kernel writes before it has read all of its input, so the two cannot share a buffer.
// CHECK-LABEL: @into_its_input(
// CHECK:   diecast.fused_gemm %[[X:[^,]*]],
// CHECK-NOT: into %[[X]] :
// CHECK:   return
func.func @into_its_input(%w: !diecast.stored<8x8, bf16>, %one: f32) -> tensor<4x8xf32> {
  %x = tensor.splat %one : tensor<4x8xf32>
  %y = diecast.fused_gemm %x, %w axis 1 offsets [0, 0] compute bf16 output bf16 into %x
      : tensor<4x8xf32>, !diecast.stored<8x8, bf16> -> tensor<4x8xf32>
  return %y : tensor<4x8xf32>
}

// CHECK-LABEL: @decoding(
// CHECK:   diecast.decode %arg0 into %[[WIDE:.*]] : {{.*}} -> memref<8x32xf32>
// CHECK:   linalg.generic {{.*}} ins(%[[WIDE]] : memref<8x32xf32>) outs(%{{.*}} : memref<8x32xbf16>)
// CHECK:     diecast.round %{{.*}} : f32 -> bf16
// CHECK:   diecast.decode %arg0[%{{.*}}] into %{{.*}} : {{.*}}, memref<3xi64> -> memref<3x32xf32>
func.func @decoding(%w: !stored, %ids: tensor<3xi64>) -> (tensor<8x32xbf16>, tensor<3x32xf32>) {
  %wide = diecast.cast other %w {unit = "norm"} : !stored -> tensor<8x32xf32>
  %narrow = diecast.round %wide : tensor<8x32xf32> -> tensor<8x32xbf16>
  %e = tensor.empty() : tensor<3x32xf32>
  %rows = diecast.lookup %w[%ids] into %e : !stored, tensor<3xi64> -> tensor<3x32xf32>
  return %narrow, %rows : tensor<8x32xbf16>, tensor<3x32xf32>
}
