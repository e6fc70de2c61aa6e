// RUN: diecast-opt %s --diecast-lower-to-linalg | FileCheck %s

// Some processors flush subnormals on the way to bf16, so integers do it: add
// 0x7FFF and the last bit that is kept, unless it is a NaN.

// CHECK-LABEL: func.func @roundings
func.func @roundings(%x: tensor<4xf32>, %h: tensor<4xf16>) -> (tensor<4xbf16>, tensor<4xf16>, tensor<4xbf16>)
    attributes {diecast.stage = "diecast-layerwise-cast"} {
  // CHECK: %[[BITS:.*]] = arith.bitcast %{{.*}} : f32 to i32
  // CHECK: %[[ODD:.*]] = arith.andi %{{.*}}, %c1_i32
  // CHECK: %[[NAN:.*]] = arith.cmpf uno
  // CHECK: arith.addi %[[BITS]], %[[ODD]]
  // CHECK: arith.addi %{{.*}}, %c32767_i32
  // CHECK: arith.select %[[NAN]], %c2143289344_i32
  // CHECK: arith.bitcast %{{.*}} : i16 to bf16
  %0 = diecast.round %x : tensor<4xf32> -> tensor<4xbf16>
  // CHECK: arith.truncf %{{.*}} : f32 to f16
  %1 = diecast.round %x : tensor<4xf32> -> tensor<4xf16>
  // CHECK: arith.extf %{{.*}} : f16 to f32
  // CHECK: arith.bitcast %{{.*}} : i16 to bf16
  %2 = diecast.round %h : tensor<4xf16> -> tensor<4xbf16>
  return %0, %1, %2 : tensor<4xbf16>, tensor<4xf16>, tensor<4xbf16>
}
