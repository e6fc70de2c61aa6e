// RUN: diecast-opt %s --split-input-file --diecast-lower-to-gpu=target=sm_90a | FileCheck %s --implicit-check-not=wgmma --implicit-check-not=reading

// Each item of a batch has its own tiles. A product of activations reads no parameter.

// CHECK-LABEL: func.func @batch
// CHECK: %[[BLOCKS:.*]] = arith.constant 6 : index
// CHECK: diecast.launch [@kernels::@matmul16_0] blocks(%[[BLOCKS]]) (%arg0, %arg1 :
// CHECK: llvm.func @matmul16_0({{.*}}diecast.failures = []
// CHECK: nvvm.mma.sync
func.func @batch(%a: tensor<3x4x16xbf16>, %b: tensor<3x128x16xbf16>, %e: tensor<3x4x128xf32>) -> tensor<3x4x128xf32>
    attributes {diecast.stage = "diecast-schedule"} {
  %y = diecast.matmul %a, %b axis 1 into %e : tensor<3x4x16xbf16>, tensor<3x128x16xbf16> -> tensor<3x4x128xf32>
  return %y : tensor<3x4x128xf32>
}

// -----

// With dynamic extents, the kernel has both ways to copy, and looks at the rows' alignment.

// CHECK-LABEL: func.func @dynamic
// CHECK: cf.assert {{.*}} "a GPU multiplies matrices of up to
// CHECK: nvvm.cp.async.shared.global
// CHECK: llvm.load {{.*}} : !llvm.ptr<1> -> i16
func.func @dynamic(%a: tensor<4x?xf16>, %b: tensor<?x?xf16>, %e: tensor<4x?xf32>) -> tensor<4x?xf32>
    attributes {diecast.stage = "diecast-schedule"} {
  %y = diecast.matmul %a, %b axis 0 into %e : tensor<4x?xf16>, tensor<?x?xf16> -> tensor<4x?xf32>
  return %y : tensor<4x?xf32>
}
