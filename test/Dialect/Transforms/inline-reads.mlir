// RUN: diecast-opt %s --split-input-file --diecast-import --diecast-apply-policy \
// RUN:   --diecast-layerwise-cast --diecast-shard --diecast-schedule | FileCheck %s

// RoPE's halves are read where they lie.

// CHECK-LABEL: @rotate_half
// CHECK: diecast.dispatch
// CHECK-NOT: diecast.dispatch
// CHECK: scf.if
// CHECK: tensor.extract %arg0
// CHECK: arith.negf
// CHECK: else
// CHECK: tensor.extract %arg0
func.func @rotate_half(%x: tensor<4x8xf32>) -> tensor<4x8xf32> {
  %a = tensor.extract_slice %x[0, 0] [4, 4] [1, 1] : tensor<4x8xf32> to tensor<4x4xf32>
  %b = tensor.extract_slice %x[0, 4] [4, 4] [1, 1] : tensor<4x8xf32> to tensor<4x4xf32>
  %n = arith.negf %b : tensor<4x4xf32>
  %y = tensor.concat dim(1) %n, %a : (tensor<4x4xf32>, tensor<4x4xf32>) -> tensor<4x8xf32>
  return %y : tensor<4x8xf32>
}

// -----

// A slow op is not computed twice.

// CHECK-LABEL: @slow
// CHECK-COUNT-2: diecast.dispatch
func.func @slow(%x: tensor<4xf32>) -> tensor<8xf32> {
  %a = math.sin %x : tensor<4xf32>
  %y = tensor.concat dim(0) %a, %a : (tensor<4xf32>, tensor<4xf32>) -> tensor<8xf32>
  return %y : tensor<8xf32>
}

// -----

// Nor is a sum that is in memory anyway, whose terms are twice as many bytes.

// CHECK-LABEL: @shared
// CHECK: %[[SUM:.*]] = diecast.dispatch
// CHECK: diecast.dispatch @kernel1(%[[SUM]] :
func.func @shared(%x: tensor<4xf32>, %y: tensor<4xf32>) -> (tensor<4xf32>, tensor<2xf32>) {
  %a = arith.addf %x, %y : tensor<4xf32>
  %b = tensor.extract_slice %a[1] [2] [1] : tensor<4xf32> to tensor<2xf32>
  return %a, %b : tensor<4xf32>, tensor<2xf32>
}

// -----

// A read at a loop's own index needs no check, but one further on does.

// CHECK-LABEL: @in_range
// CHECK-NOT: cf.assert
// CHECK: tensor.extract
// CHECK: cf.assert
// CHECK: tensor.extract
func.func @in_range(%x: tensor<4xf32>, %y: tensor<3xf32>) -> tensor<4xf32> {
  %e = tensor.empty() : tensor<4xf32>
  %r = linalg.map outs(%e : tensor<4xf32>) (%out: f32) {
    %i = linalg.index 0 : index
    %wide = arith.index_cast %i : index to i64
    %j = arith.index_cast %wide : i64 to index
    %a = tensor.extract %x[%j] : tensor<4xf32>
    %b = tensor.extract %y[%j] : tensor<3xf32>
    %sum = arith.addf %a, %b : f32
    linalg.yield %sum : f32
  }
  return %r : tensor<4xf32>
}

// -----

// Axes of size 1 do not stop fusion, as with a single head of keys.

// CHECK-LABEL: @unit_axes
// CHECK: diecast.dispatch
// CHECK-NOT: diecast.dispatch
func.func @unit_axes(%x: tensor<4x8xf32>, %y: tensor<4x4xf32>) -> tensor<1x4x8xf32> {
  %a = math.sin %x : tensor<4x8xf32>
  %b = tensor.expand_shape %a [[0, 1], [2]] output_shape [1, 4, 8] : tensor<4x8xf32> into tensor<1x4x8xf32>
  %c = arith.negf %y : tensor<4x4xf32>
  %d = tensor.expand_shape %c [[0, 1], [2]] output_shape [1, 4, 4] : tensor<4x4xf32> into tensor<1x4x4xf32>
  %e = tensor.concat dim(2) %d, %d : (tensor<1x4x4xf32>, tensor<1x4x4xf32>) -> tensor<1x4x8xf32>
  %r = arith.addf %b, %e : tensor<1x4x8xf32>
  return %r : tensor<1x4x8xf32>
}
