// A constant weight in a loop whose length the data decide, run as upstream's tests are.

// RUN: diecast-opt %s --diecast-host-pipeline="policy=fp8-inference" | %cpu-to-llvm | %run | FileCheck %s
// RUN: diecast-opt %s --diecast-host-pipeline="policy=fp8-inference target=sm_80" > %t
// RUN: FileCheck %s --check-prefix=IR < %t
// RUN: %gpu-to-llvm %t | env DIECAST_SIMULATE=sm_80 %run | FileCheck %s
// RUN: diecast-opt %s --diecast-host-pipeline="policy=fp8-inference target=sm_90a bufferize" \
// RUN:   | %gpu-to-llvm | env DIECAST_SIMULATE=sm_90a %run | FileCheck %s

// RUN: %gpu-to-llvm %t | env DIECAST_SIMULATE=sm_8 not %run 2>&1 | FileCheck %s --check-prefix=TYPO
// TYPO: diecast: error: expected DIECAST_SIMULATE to be one of sm_80, {{.*}}, found 'sm_8'

// IR:      scf.while
// IR:      } do {
// IR:        func.call @diecast_gemm0(
// IR:        scf.yield

// Each step takes (a, b) to (a + b, a), until a is above 100.
// CHECK: [144, 89]
!row = tensor<1x2xf32>
func.func @main() {
  %c0 = arith.constant 0 : index
  %limit = arith.constant 100.0 : f32
  %start = arith.constant dense<[[1.0, 0.0]]> : !row
  %zero = arith.constant dense<0.0> : !row
  %w = arith.constant dense<[[1.0, 1.0], [1.0, 0.0]]> : tensor<2x2xf32>
  %last = scf.while (%x = %start) : (!row) -> !row {
    %a = tensor.extract %x[%c0, %c0] : !row
    %goes = arith.cmpf olt, %a, %limit : f32
    scf.condition(%goes) %x : !row
  } do {
  ^bb0(%x: !row):
    %y = linalg.matmul ins(%x, %w : !row, tensor<2x2xf32>) outs(%zero : !row) -> !row
    scf.yield %y : !row
  }
  %any = tensor.cast %last : !row to tensor<*xf32>
  call @printMemrefF32(%any) : (tensor<*xf32>) -> ()
  return
}
func.func private @printMemrefF32(tensor<*xf32>)
