// A host's passes leave an input and a bias as constants in its own memory, and it picks the second GPU.

// RUN: diecast-opt %s --diecast-host-pipeline="policy=fp8-inference target=sm_90a" | mlir-opt --canonicalize \
// RUN:   | %gpu-to-llvm | env DIECAST_SIMULATE=sm_90a DIECAST_SIM_DEVICES=2 %run | FileCheck %s

// CHECK: [15, 9]
!row = tensor<1x2xbf16>
func.func @main() {
  %second = arith.constant 1 : i32
  gpu.set_default_device %second
  %x = arith.constant dense<[[1.0, 2.0]]> : !row
  %w = arith.constant dense<[[0.0, 7.0], [7.0, 0.0]]> : tensor<2x2xbf16>
  %b = arith.constant dense<[1.0, 2.0]> : tensor<2xbf16>
  %e = tensor.empty() : !row
  %start = linalg.broadcast ins(%b : tensor<2xbf16>) outs(%e : !row) dimensions = [0]
  %y = linalg.matmul ins(%x, %w : !row, tensor<2x2xbf16>) outs(%start : !row) -> !row
  %wide = arith.extf %y : !row to tensor<1x2xf32>
  %any = tensor.cast %wide : tensor<1x2xf32> to tensor<*xf32>
  call @printMemrefF32(%any) : (tensor<*xf32>) -> ()
  return
}
func.func private @printMemrefF32(tensor<*xf32>)
