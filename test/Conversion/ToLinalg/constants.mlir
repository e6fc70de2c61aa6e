// A weight that came as a constant is encoded now, and goes as a constant.

// DEFINE: %{rule} =
// DEFINE: %{run} = diecast-opt %s \
// DEFINE:   "--diecast-upstream-pipeline=text='{version: 1, rules: [{kind: weight, compute: fp32, %{rule}}]}'"

// CHECK: func.func @forward(%{{[^:]*}}: tensor<1x2xf32>{{( {[^}]*})?}}) ->

// REDEFINE: %{rule} = storage: bf16
// RUN: %{run} | FileCheck %s --check-prefixes=CHECK,BF16
// BF16: dense<{{\[}}[1.146880e+05, 7.000000e+00], [-5.734400e+04, 1.000000e+00]]> : tensor<2x2xbf16>

// The scales are 114688 / 448 and 7 / 448, and the codes 448, 448, -224 and 64.
// REDEFINE: %{rule} = storage: fp8_e4m3:channel
// RUN: %{run} | FileCheck %s --check-prefixes=CHECK,CHANNEL
// CHANNEL-DAG: dense<{{\[}}[126, 126], [-10, 104]]> : tensor<2x2xi8>
// CHANNEL-DAG: dense<{{\[}}[2.560000e+02, 1.562500e-02]]> : tensor<1x2xf32>

// The same scales, as 127 + 8 and 127 - 6.
// REDEFINE: %{rule} = storage: mxfp8:floor
// RUN: %{run} | FileCheck %s --check-prefixes=CHECK,MX
// MX-DAG: dense<{{\[}}[126, 126], [-10, 104]]> : tensor<2x2xi8>
// MX-DAG: dense<{{\[}}[-121, 121]]> : tensor<1x2xi8>

// What a format cannot hold is an error, unless the policy lets it be clipped.
// REDEFINE: %{rule} = storage: fp8_e4m3
// RUN: not %{run} 2>&1 | FileCheck %s --check-prefix=STORAGE
// STORAGE: error: encoding 'const0' as fp8_e4m3 clipped 2 values of 4, which `overflow: error`

// REDEFINE: %{rule} = storage: fp8_e4m3, overflow: saturate
// RUN: %{run} | FileCheck %s --check-prefixes=CHECK,CLIPPED
// CLIPPED: dense<{{\[}}[126, 78], [-2, 56]]> : tensor<2x2xi8>

// So it is in the gather format, which the lowered code could not report.
// REDEFINE: %{rule} = storage: fp8_e4m3:channel, gather: fp16
// RUN: not %{run} 2>&1 | FileCheck %s --check-prefix=GATHER
// GATHER: error: encoding 'const0' as fp16 clipped 1 value of 4

func.func @forward(%x: tensor<1x2xf32>) -> tensor<1x2xf32> {
  %w = arith.constant dense<[[114688.0, 7.0], [-57344.0, 1.0]]> : tensor<2x2xf32>
  %zero = arith.constant dense<0.0> : tensor<1x2xf32>
  %y = linalg.matmul ins(%x, %w : tensor<1x2xf32>, tensor<2x2xf32>)
      outs(%zero : tensor<1x2xf32>) -> tensor<1x2xf32>
  return %y : tensor<1x2xf32>
}
