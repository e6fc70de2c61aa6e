// RUN: diecast-opt %s --diecast-hoist-roundings | FileCheck %s

#ready = "diecast-insert-guards"

// CHECK-LABEL: @narrowing
// CHECK-NEXT: %[[NARROW:.*]] = diecast.round %arg0 : tensor<2x4xf32> -> tensor<2x4xbf16>
// CHECK-NEXT: %[[FLAT:.*]] = tensor.collapse_shape %[[NARROW]]
// CHECK-NEXT: %[[CAST:.*]] = tensor.cast %[[FLAT]]
// CHECK-NEXT: return %[[CAST]]
func.func @narrowing(%x: tensor<2x4xf32>) -> tensor<?xbf16> attributes {diecast.stage = #ready} {
  %a = tensor.collapse_shape %x [[0, 1]] : tensor<2x4xf32> into tensor<8xf32>
  %b = tensor.cast %a : tensor<8xf32> to tensor<?xf32>
  %r = diecast.round %b : tensor<?xf32> -> tensor<?xbf16>
  return %r : tensor<?xbf16>
}

// A widening stays near its readers, so that memory holds the narrow values.

// CHECK-LABEL: @widening
// CHECK-NEXT: tensor.collapse_shape %arg0
// CHECK-NEXT: diecast.round
func.func @widening(%x: tensor<2x4xbf16>) -> tensor<8xf32> attributes {diecast.stage = #ready} {
  %a = tensor.collapse_shape %x [[0, 1]] : tensor<2x4xbf16> into tensor<8xbf16>
  %r = diecast.round %a : tensor<8xbf16> -> tensor<8xf32>
  return %r : tensor<8xf32>
}
