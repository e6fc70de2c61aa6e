// The patterns of diecast-fuse-elementwise for what a generic reads by index, as slices and concatenations do.

// RUN: diecast-opt %s --split-input-file --diecast-schedule | FileCheck %s

// RoPE's halves are read where they lie.

// CHECK-LABEL: @rotate_half
// CHECK: diecast.dispatch
// CHECK-NOT: diecast.dispatch
// CHECK: scf.if
// CHECK: tensor.extract %arg0
// CHECK: arith.negf
// CHECK: else
// CHECK: tensor.extract %arg0
func.func @rotate_half(%x: tensor<4x8xf32>) -> tensor<4x8xf32> attributes {diecast.stage = "diecast-fuse"} {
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
func.func @slow(%x: tensor<4xf32>) -> tensor<8xf32> attributes {diecast.stage = "diecast-fuse"} {
  %a = math.sin %x : tensor<4xf32>
  %y = tensor.concat dim(0) %a, %a : (tensor<4xf32>, tensor<4xf32>) -> tensor<8xf32>
  return %y : tensor<8xf32>
}

// -----

// Nor is a sum that is in memory anyway, whose terms are twice as many bytes.

// CHECK-LABEL: @shared
// CHECK: %[[SUM:.*]] = diecast.dispatch
// CHECK: diecast.dispatch @kernel1(%[[SUM]] :
func.func @shared(%x: tensor<4xf32>, %y: tensor<4xf32>) -> (tensor<4xf32>, tensor<2xf32>)
    attributes {diecast.stage = "diecast-fuse"} {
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
func.func @in_range(%x: tensor<4xf32>, %y: tensor<3xf32>) -> tensor<4xf32> attributes {diecast.stage = "diecast-fuse"} {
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
func.func @unit_axes(%x: tensor<4x8xf32>, %y: tensor<4x4xf32>) -> tensor<1x4x8xf32> attributes {diecast.stage = "diecast-fuse"} {
  %a = math.sin %x : tensor<4x8xf32>
  %b = tensor.expand_shape %a [[0, 1], [2]] output_shape [1, 4, 8] : tensor<4x8xf32> into tensor<1x4x8xf32>
  %c = arith.negf %y : tensor<4x4xf32>
  %d = tensor.expand_shape %c [[0, 1], [2]] output_shape [1, 4, 4] : tensor<4x4xf32> into tensor<1x4x4xf32>
  %e = tensor.concat dim(2) %d, %d : (tensor<1x4x4xf32>, tensor<1x4x4xf32>) -> tensor<1x4x8xf32>
  %r = arith.addf %b, %e : tensor<1x4x8xf32>
  return %r : tensor<1x4x8xf32>
}

// -----

// A producer's own inputs are read in its place, transposed or broadcast as it would have read them.

// CHECK-LABEL: @own_inputs
// CHECK: diecast.dispatch
// CHECK-NOT: diecast.dispatch
// CHECK: %[[J:.*]] = linalg.index 1
// CHECK: tensor.extract %arg0[%[[J]], %c0]
!t = tensor<4x4xf32>
func.func @own_inputs(%x: tensor<4x1xf32>) -> tensor<2x2xf32> attributes {diecast.stage = "diecast-fuse"} {
  %e = tensor.empty() : !t
  %a = linalg.generic {indexing_maps = [affine_map<(i, j) -> (j, 0)>, affine_map<(i, j) -> (i, j)>],
                       iterator_types = ["parallel", "parallel"]} ins(%x : tensor<4x1xf32>) outs(%e : !t) {
  ^bb0(%in: f32, %out: f32):
    linalg.yield %in : f32
  } -> !t
  %b = tensor.extract_slice %a[0, 0] [2, 2] [1, 1] : !t to tensor<2x2xf32>
  return %b : tensor<2x2xf32>
}

// -----

// Any other reshape stops fusion, and a reduction reads past none.

// CHECK-LABEL: @reshapes
// CHECK-COUNT-4: diecast.dispatch
func.func @reshapes(%x: tensor<2x2xf32>, %y: tensor<4xf32>, %start: tensor<f32>) -> (tensor<4xf32>, tensor<f32>)
    attributes {diecast.stage = "diecast-fuse"} {
  %a = arith.negf %x : tensor<2x2xf32>
  %b = tensor.collapse_shape %a [[0, 1]] : tensor<2x2xf32> into tensor<4xf32>
  %c = math.sin %b : tensor<4xf32>
  %d = arith.negf %y : tensor<4xf32>
  %e = tensor.expand_shape %d [[0, 1]] output_shape [1, 4] : tensor<4xf32> into tensor<1x4xf32>
  %s = linalg.reduce { arith.addf } ins(%e : tensor<1x4xf32>) outs(%start : tensor<f32>) dimensions = [0, 1]
  return %c, %s : tensor<4xf32>, tensor<f32>
}

// -----

// A shared producer stays behind its reshape, unless it reads no memory.

// CHECK-LABEL: @shared_reshape
// CHECK: %[[A:.*]] = diecast.dispatch
// CHECK: %[[B:.*]] = tensor.expand_shape %[[A]]
// CHECK: diecast.dispatch @kernel1(%[[B]] : tensor<1x4xi64>)
!t = tensor<4xi64>
!row = tensor<1x4xi64>
func.func @shared_reshape(%x: !t) -> (!t, !row) attributes {diecast.stage = "diecast-fuse"} {
  %a = arith.muli %x, %x : !t
  %b = tensor.expand_shape %a [[0, 1]] output_shape [1, 4] : !t into !row
  %e = tensor.empty() : !t
  %positions = linalg.map outs(%e : !t) (%out: i64) {
    %i = linalg.index 0 : index
    %n = arith.index_cast %i : index to i64
    linalg.yield %n : i64
  }
  %p = tensor.expand_shape %positions [[0, 1]] output_shape [1, 4] : !t into !row
  %c = arith.addi %b, %p : !row
  %d = arith.subi %p, %c : !row
  return %a, %d : !t, !row
}
