// RUN: diecast-opt %s --split-input-file --diecast-import --diecast-apply-policy=policy=fp8-inference | FileCheck %s

// An fp8 argument or constant is a parameter of the type that it is widened to. A rule sets its
// compute, and leaves its storage.

// CHECK: diecast.param @w : tensor<2x2xbf16> channels [0] storage<fp8_e4m3> gather<fp8_e4m3>
// CHECK: diecast.param @arg2 : tensor<2x2xbf16> channels [1] storage<fp8_e5m2>
// CHECK: diecast.param @const0 : tensor<2x2xbf16> channels [1] storage<fp8_e4m3fnuz>
// CHECK-LABEL: func.func @stored
// CHECK-SAME: diecast.value = dense<{{\[\[}}1.000000e+00, 2.000000e+00], [3.000000e+00, 2.400000e+02]]> : tensor<2x2xbf16>
// CHECK-NOT: f8E
// CHECK-COUNT-3: diecast.use {{.}} weight {{.*}} compute bf16
!t = tensor<2x2xbf16>
!e4 = tensor<2x2xf8E4M3FN>
!e5 = tensor<2x2xf8E5M2>
!uz = tensor<2x2xf8E4M3FNUZ>
func.func @stored(%x: !t, %w: !e4 {diecast.param = "w"}, %unnamed: !e5) -> !t {
  %constant = arith.constant dense<[[1.0, 2.0], [3.0, 240.0]]> : !uz
  %e = tensor.empty() : !t
  %narrow = tensor.empty() : !e4
  %flipped = linalg.transpose ins(%w : !e4) outs(%narrow : !e4) permutation = [1, 0]
  %wide = arith.extf %flipped : !e4 to !t
  %0 = linalg.matmul ins(%x, %wide : !t, !t) outs(%e : !t) -> !t
  %1 = linalg.matmul ins(%0, %unnamed : !t, !e5) outs(%e : !t) -> !t
  %copy = linalg.copy ins(%constant : !uz) outs(%e : !t) -> !t
  %2 = linalg.matmul ins(%1, %copy : !t, !t) outs(%e : !t) -> !t
  return %2 : !t
}

// -----

// Readers that disagree get their types back from fp32, which loses nothing.

// CHECK: diecast.param @w : tensor<2x2xf32> channels [1] storage<fp8_e4m3>
// CHECK-LABEL: func.func @several_readers
// CHECK-DAG: arith.truncf {{.*}} f32 to bf16
// CHECK-DAG: arith.truncf {{.*}} f32 to f16
// CHECK-DAG: arith.truncf {{.*}} f32 to f8E4M3FN
!t = tensor<2x2xbf16>
!e4 = tensor<2x2xf8E4M3FN>
func.func @several_readers(%x: !t, %w: !e4 {diecast.param = "w"}) -> (!t, tensor<2x2xf16>, !e4) {
  %brain = arith.extf %w : !e4 to !t
  %half = arith.extf %w : !e4 to tensor<2x2xf16>
  %y = linalg.matmul ins(%x, %brain : !t, !t) outs(%x : !t) -> !t
  return %y, %half, %w : !t, tensor<2x2xf16>, !e4
}
