// RUN: diecast-opt %s --diecast-insert-guards --canonicalize --cse --mlir-print-debuginfo --mlir-print-local-scope \
// RUN:   | FileCheck %s

#ready = "diecast-fuse"
!t = tensor<?xf32>
!four = tensor<4xf32>

// CHECK-LABEL: @static_sizes
// CHECK-NOT: cf.assert
func.func @static_sizes(%x: !four) -> tensor<2xf32> attributes {diecast.stage = #ready} {
  %y = linalg.exp ins(%x : !four) outs(%x : !four) -> !four
  %s = tensor.extract_slice %y[2] [2] [1] : !four to tensor<2xf32>
  return %s : tensor<2xf32>
}

// A check names the module of its op.

// CHECK-LABEL: @operands
// CHECK: %[[N:.*]] = tensor.dim %arg0
// CHECK: %[[M:.*]] = tensor.dim %arg1
// CHECK: %[[SAME:.*]] = arith.cmpi eq, %[[M]], %[[N]]
// CHECK: cf.assert %[[SAME]], "tensors that must have the same size differ" loc("layers.0"
func.func @operands(%x: !t, %y: !t) -> !t attributes {diecast.stage = #ready} {
  %r = linalg.exp {diecast.scope = "layers.0"} ins(%x : !t) outs(%y : !t) -> !t
  return %r : !t
}

// CHECK-LABEL: @softmax
// CHECK: cf.assert {{.*}} "tensors that must have the same size differ"
func.func @softmax(%x: !t, %y: !t) -> !t attributes {diecast.stage = #ready} {
  %r = linalg.softmax dimension(0) ins(%x : !t) outs(%y : !t) -> !t
  return %r : !t
}

// Four windows of 2 at a stride of 3 end at position 10.

// CHECK-LABEL: @window
// CHECK: %[[N:.*]] = tensor.dim %arg0
// CHECK: arith.cmpi sgt, %[[N]], %c10
// CHECK: cf.assert {{.*}} "a tensor is too small for the op that reads it"
func.func @window(%x: !t, %w: tensor<2xf32>, %y: !four) -> !four attributes {diecast.stage = #ready} {
  %r = linalg.generic {indexing_maps = [affine_map<(i, j) -> (3 * i + j)>, affine_map<(i, j) -> (j)>, affine_map<(i, j) -> (i)>],
                       iterator_types = ["parallel", "reduction"]} ins(%x, %w : !t, tensor<2xf32>) outs(%y : !four) {
  ^bb0(%a: f32, %b: f32, %most: f32):
    %next = arith.maximumf %a, %most : f32
    linalg.yield %next : f32
  } -> !four
  return %r : !four
}

// CHECK-LABEL: @remainder
// CHECK: %[[N:.*]] = tensor.dim %arg0
// CHECK: arith.cmpi sgt, %[[N]], %c2
// CHECK: cf.assert {{.*}} "a tensor is too small for the op that reads it"
func.func @remainder(%x: !t, %y: !four) -> !four attributes {diecast.stage = #ready} {
  %r = linalg.generic {indexing_maps = [affine_map<(i) -> (i mod 3)>, affine_map<(i) -> (i)>], iterator_types = ["parallel"]}
      ins(%x : !t) outs(%y : !four) {
  ^bb0(%a: f32, %out: f32):
    linalg.yield %a : f32
  } -> !four
  return %r : !four
}

// Each row has one expert.

// CHECK-LABEL: @experts
// CHECK: %[[N:.*]] = tensor.dim %arg2
// CHECK: %[[SAME:.*]] = arith.cmpi eq, %[[N]], %c4
// CHECK: cf.assert %[[SAME]]
!x = tensor<4x8xf32>
!stack = !diecast.stored<2x8x8, bf16>
func.func @experts(%x: !x, %w: !stack, %ids: tensor<?xi64>) -> !x attributes {diecast.stage = #ready} {
  %y = diecast.fused_gemm %x, %w[%ids] axis 1 offsets [0, 0] compute bf16 output bf16 into %x : !x, !stack, tensor<?xi64> -> !x
  return %y : !x
}

// A pick that did not fuse reads by index, and so is checked.

// CHECK-LABEL: @pick
// CHECK: linalg.generic
// CHECK: cf.assert {{.*}} "an index is out of range"
// CHECK: tensor.extract %arg0
func.func @pick(%w: tensor<2x8x8xf32>, %ids: tensor<3xi64>) -> tensor<3x8x8xf32> attributes {diecast.stage = #ready} {
  %p = diecast.pick %w[%ids] : tensor<2x8x8xf32>, tensor<3xi64> -> tensor<3x8x8xf32>
  return %p : tensor<3x8x8xf32>
}

// CHECK-LABEL: @loop
// CHECK: scf.for
// CHECK: cf.assert {{.*}} "tensors that must have the same size differ"
func.func @loop(%x: !t, %y: !t, %m: index, %n: index) -> !t attributes {diecast.stage = #ready} {
  %r = scf.for %i = %m to %n step %n iter_args(%t = %x) -> !t {
    scf.yield %y : !t
  }
  return %r : !t
}

// CHECK-LABEL: @axis
// CHECK: cf.assert {{.*}} "a tensor has no such axis"
func.func @axis(%x: !t, %axis: index) -> index attributes {diecast.stage = #ready} {
  %n = tensor.dim %x, %axis : !t
  return %n : index
}

// Only a size that is computed can be negative.

// CHECK-LABEL: @empty
// CHECK-NOT: cf.assert
// CHECK: %[[LESS:.*]] = arith.subi
// CHECK-NOT: cf.assert
// CHECK: %[[FITS:.*]] = arith.cmpi sge, %[[LESS]], %c0
// CHECK: cf.assert %[[FITS]], "a size or a padding is negative"
func.func @empty(%x: !t) -> tensor<?x?xf32> attributes {diecast.stage = #ready} {
  %c0 = arith.constant 0 : index
  %n = tensor.dim %x, %c0 : !t
  %c3 = arith.constant 3 : index
  %m = arith.subi %n, %c3 : index
  %e = tensor.empty(%n, %m) : tensor<?x?xf32>
  return %e : tensor<?x?xf32>
}

// CHECK-LABEL: @cast
// CHECK: %[[SAME:.*]] = arith.cmpi eq, %{{.*}}, %c4
// CHECK: cf.assert %[[SAME]]
func.func @cast(%x: !t) -> !four attributes {diecast.stage = #ready} {
  %y = tensor.cast %x : !t to !four
  return %y : !four
}

// CHECK-LABEL: @reshape
// CHECK: %[[N:.*]] = arith.subi
// CHECK: cf.assert {{.*}} "a size or a padding is negative"
// CHECK: arith.muli %[[N]], %c2
// CHECK: cf.assert {{.*}} "a reshape changes the number of elements"
func.func @reshape(%x: !t, %like: !t) -> tensor<?x2xf32> attributes {diecast.stage = #ready} {
  %c0 = arith.constant 0 : index
  %c3 = arith.constant 3 : index
  %size = tensor.dim %like, %c0 : !t
  %n = arith.subi %size, %c3 : index
  %y = tensor.expand_shape %x [[0, 1]] output_shape [%n, 2] : !t into tensor<?x2xf32>
  return %y : tensor<?x2xf32>
}

// The other axes agree, and the result has the size that it claims.

// CHECK-LABEL: @concat
// CHECK: %[[SUM:.*]] = arith.addi
// CHECK: %[[CLAIMED:.*]] = arith.cmpi eq, %[[SUM]], %c4
// CHECK: cf.assert %[[CLAIMED]]
// CHECK: cf.assert
!m = tensor<?x?xf32>
func.func @concat(%x: !m, %y: !m) -> tensor<4x?xf32> attributes {diecast.stage = #ready} {
  %r = tensor.concat dim(0) %x, %y : (!m, !m) -> tensor<4x?xf32>
  return %r : tensor<4x?xf32>
}

// CHECK-LABEL: @slices
// CHECK: %[[AT:.*]] = tensor.extract %arg2[]
// CHECK: arith.addi %[[AT]], %c1
// CHECK: cf.assert {{.*}} "a slice does not fit in axis 0, which has size 4"
// CHECK: tensor.extract_slice
// CHECK: cf.assert {{.*}} "a slice does not fit in axis 0"
// CHECK: cf.assert {{.*}} "a slice that is written has a stride of 0"
func.func @slices(%x: !four, %y: !t, %at: index) -> !t attributes {diecast.stage = #ready} {
  %s = tensor.extract_slice %x[%at] [2] [1] : !four to tensor<2xf32>
  %r = tensor.insert_slice %s into %y[0] [2] [%at] : tensor<2xf32> into !t
  return %r : !t
}

// CHECK-LABEL: @pad
// CHECK: cf.assert {{.*}} "a size or a padding is negative"
// CHECK: %[[CLAIMED:.*]] = arith.cmpi eq, %{{.*}}, %c4
// CHECK: cf.assert %[[CLAIMED]]
func.func @pad(%x: !t, %low: index, %v: f32) -> !four attributes {diecast.stage = #ready} {
  %r = tensor.pad %x low[%low] high[1] {
  ^bb0(%i: index):
    tensor.yield %v : f32
  } : !t to !four
  return %r : !four
}

// CHECK-LABEL: @elements
// CHECK: %[[I:.*]] = tensor.extract %arg1[]
// CHECK: arith.cmpi sge, %[[I]], %c0
// CHECK: arith.cmpi slt, %[[I]], %c4
// CHECK: cf.assert {{.*}} "an index is out of range"
// CHECK: tensor.extract
// CHECK: cf.assert {{.*}} "an index is out of range"
// CHECK: tensor.insert
func.func @elements(%x: !four, %i: index, %j: index) -> !four attributes {diecast.stage = #ready} {
  %v = tensor.extract %x[%i] : !four
  %r = tensor.insert %v into %x[%j] : !four
  return %r : !four
}

// CHECK-LABEL: @divisions
// CHECK: %[[A:.*]] = tensor.extract %arg0[]
// CHECK: cf.assert {{.*}} "an integer is divided by zero"
// CHECK: arith.cmpi ne, %[[A]], %c-128_i8
// CHECK: cf.assert {{.*}} "an integer division overflows"
// CHECK: arith.divsi
// CHECK: cf.assert {{.*}} "an integer is divided by zero"
// CHECK-NEXT: arith.remui
func.func @divisions(%a: i8, %b: i8) -> (i8, i8) attributes {diecast.stage = #ready} {
  %q = arith.divsi %a, %b : i8
  %r = arith.remui %b, %a : i8
  return %q, %r : i8, i8
}

// CHECK-LABEL: @affine_division
// CHECK: cf.assert {{.*}} "an integer is divided by zero"
func.func @affine_division(%a: index, %b: index) -> index attributes {diecast.stage = #ready} {
  %q = affine.apply affine_map<()[a, b] -> (a floordiv b)>()[%a, %b]
  return %q : index
}

// An op on tensors is checked for its sizes, and for each element.

// CHECK-LABEL: @tensor_division
// CHECK: cf.assert {{.*}} "tensors that must have the same size differ"
// CHECK: linalg.generic
// CHECK: cf.assert {{.*}} "an integer is divided by zero"
func.func @tensor_division(%a: tensor<?xi8>, %b: tensor<?xi8>) -> tensor<?xi8> attributes {diecast.stage = #ready} {
  %q = arith.divui %a, %b : tensor<?xi8>
  return %q : tensor<?xi8>
}
