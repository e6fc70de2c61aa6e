// RUN: diecast-opt %s \
// RUN:   "--diecast-pipeline=target=sm_80 text='{version: 1, rules: [{kind: weight, storage: fp8_e4m3:channel, compute: bf16}]}'" \
// RUN:   | FileCheck %s

// A gated MLP is two GEMMs, after one rounding of its input. The first reads two weights, does the
// gate, and rounds for the second.
// CHECK:      %[[X:.*]] = diecast.launch [@kernels::@kernel0] {{.*}} -> tensor<8x32xbf16>
// CHECK-NOT:  diecast.launch
// CHECK:      %[[FLAT:.*]]:2 = diecast.launch [@kernels::@gemm16_0] {{.*}} (%[[X]] : tensor<8x32xbf16>)
// CHECK-SAME:   reading({{.*}} of %[[W:[0-9]+]]#0, %[[W]]#1 : {{.*}} -> tensor<?xbf16>, tensor<0xf32>
// CHECK-NOT:  diecast.launch
// CHECK:      %[[STATIC:.*]] = tensor.cast %[[FLAT]]#0
// CHECK-NEXT: %[[H:.*]] = tensor.expand_shape %[[STATIC]]
// CHECK-NOT:  diecast.launch
// CHECK:      diecast.launch [@kernels::@gemm16_1] {{.*}} (%[[H]] : {{.*}} -> tensor<8x32xf32>
// CHECK-NOT:  diecast.launch
// CHECK:      llvm.func @gemm16_0
// CHECK:      nvvm.cp.async.shared.global
// CHECK:      nvvm.mma.sync
// CHECK:      llvm.call @__nv_tanhf
// CHECK:      llvm.func @gemm16_1
func.func @forward(%x: tensor<8x32xf32>,
                   %gate: tensor<32x64xf32> {diecast.param = "gate.weight"},
                   %up: tensor<32x64xf32> {diecast.param = "up.weight"},
                   %down: tensor<64x32xf32> {diecast.param = "down.weight"}) -> tensor<8x32xf32> {
  %wide = arith.constant dense<0.0> : tensor<8x64xf32>
  %narrow = arith.constant dense<0.0> : tensor<8x32xf32>
  %g = linalg.matmul ins(%x, %gate : tensor<8x32xf32>, tensor<32x64xf32>) outs(%wide : tensor<8x64xf32>) -> tensor<8x64xf32>
  %u = linalg.matmul ins(%x, %up : tensor<8x32xf32>, tensor<32x64xf32>) outs(%wide : tensor<8x64xf32>) -> tensor<8x64xf32>
  %t = math.tanh %g : tensor<8x64xf32>
  %h = arith.mulf %t, %u : tensor<8x64xf32>
  %y = linalg.matmul ins(%h, %down : tensor<8x64xf32>, tensor<64x32xf32>) outs(%narrow : tensor<8x32xf32>) -> tensor<8x32xf32>
  return %y : tensor<8x32xf32>
}
