// RUN: diecast-opt %s --diecast-decompose | FileCheck %s
// RUN: diecast-opt %s --transform-interpreter | FileCheck %s
// RUN: not diecast-opt %s --one-shot-bufferize --diecast-decompose 2>&1 | FileCheck %s --check-prefix=LATE
// LATE: error: 'diecast.fused_gemm' op is on memrefs; decompose it before bufferising

// The scaled weight is not rounded. The input is, and then the sum with its bias.
// CHECK-LABEL: @forward(
// CHECK:   %[[X:.*]] = diecast.round %arg0 : tensor<?x32xf32> -> tensor<?x32xbf16>
// CHECK:   %[[WIDE:.*]] = diecast.cast weight %arg1 {{.*}} -> tensor<24x32xf32>
// CHECK:   %[[W:.*]] = tensor.extract_slice %[[WIDE]][16, 0] [8, 32]
// CHECK:   %[[SUM:.*]] = linalg.generic {{.*}} ins(%[[X]], %[[W]] :
// CHECK:   %[[BIASED:.*]] = linalg.generic {{.*}} ins(%[[SUM]], %arg2 :
// CHECK:   %[[OUT:.*]] = diecast.round %[[BIASED]] : tensor<?x8xf32> -> tensor<?x8xf16>
// CHECK:   diecast.round %[[OUT]] : tensor<?x8xf16> -> tensor<?x8xf32>
// CHECK-NOT: diecast.fused_gemm %
!stored = !diecast.stored<24x32, fp8_e4m3:channel>
module attributes {transform.with_named_sequence} {
  func.func @forward(%x: tensor<?x32xf32>, %w: !stored, %b: tensor<8xbf16>, %e: tensor<?x8xf32>) -> tensor<?x8xf32>
      attributes {diecast.stage = "diecast-fuse"} {
    %y = diecast.fused_gemm %x, %w bias(%b : tensor<8xbf16>) axis 1 offsets [16, 0] compute bf16 output f16 into %e
        : tensor<?x32xf32>, !stored -> tensor<?x8xf32>
    return %y : tensor<?x8xf32>
  }
  transform.named_sequence @__transform_main(%root: !transform.any_op {transform.readonly}) {
    %products = transform.structured.match ops{["diecast.fused_gemm"]} in %root : (!transform.any_op) -> !transform.any_op
    transform.structured.decompose_interface %products : (!transform.any_op) -> !transform.any_op
    transform.yield
  }
}
