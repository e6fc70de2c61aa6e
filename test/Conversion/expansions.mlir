// RUN: diecast-opt %s --diecast-generalize-expansions | FileCheck %s
// RUN: diecast-opt %s --diecast-host-pipeline | %cpu-to-llvm | FileCheck %s --check-prefix=STOCK

// Only an axis that is split into several dynamic ones needs the general reshape.

// CHECK:      %[[SHAPE:.*]] = tensor.from_elements %arg1, %arg2, %c4
// CHECK-NEXT: tensor.reshape %arg0(%[[SHAPE]])
// CHECK-NEXT: tensor.expand_shape
// STOCK: llvm.func @split
func.func @split(%x: tensor<?x4xf32>, %a: index, %b: index, %y: tensor<?x?xf32>) -> (tensor<?x?x4xf32>, tensor<?x2x?xf32>) {
  %both = tensor.expand_shape %x [[0, 1], [2]] output_shape [%a, %b, 4] : tensor<?x4xf32> into tensor<?x?x4xf32>
  %each = tensor.expand_shape %y [[0, 1], [2]] output_shape [%a, 2, %b] : tensor<?x?xf32> into tensor<?x2x?xf32>
  return %both, %each : tensor<?x?x4xf32>, tensor<?x2x?xf32>
}
