// RUN: diecast-opt %s --diecast-convert-to-generics --cse | FileCheck %s

#ready = "diecast-insert-guards"
!t = tensor<4xf32>
!eight = tensor<8xf32>

// CHECK-LABEL: @slice
// CHECK: %[[I:.*]] = linalg.index 0
// CHECK: %[[STEP:.*]] = arith.muli %[[I]], %c2
// CHECK: %[[AT:.*]] = arith.addi %[[STEP]], %c1
// CHECK: tensor.extract %arg0[%c3, %[[AT]]]
func.func @slice(%x: tensor<5x8xf32>) -> !t attributes {diecast.stage = #ready} {
  %r = tensor.extract_slice %x[3, 1] [1, 4] [1, 2] : tensor<5x8xf32> to !t
  return %r : !t
}

// Only the side that holds an element is read.

// CHECK-LABEL: @insertion
// CHECK: %[[DISTANCE:.*]] = arith.subi %[[I:.*]], %c1
// CHECK: %[[AT:.*]] = arith.divsi %[[DISTANCE]], %c2
// CHECK: arith.cmpi ult, %[[AT]], %c4
// CHECK: scf.if
// CHECK-NEXT: tensor.extract %arg0[%[[AT]]]
// CHECK: else
// CHECK-NEXT: tensor.extract %arg1[%[[I]]]
func.func @insertion(%x: !t, %y: !eight) -> !eight attributes {diecast.stage = #ready} {
  %r = tensor.insert_slice %x into %y[1] [4] [2] : !t into !eight
  return %r : !eight
}

// CHECK-LABEL: @pad
// CHECK: %[[AT:.*]] = arith.subi %[[I:.*]], %c3
// CHECK: scf.if
// CHECK-NEXT: tensor.extract %arg0[%[[AT]]]
// CHECK: else
// CHECK-NEXT: arith.index_cast %[[I]]
func.func @pad(%x: tensor<4xi64>) -> tensor<8xi64> attributes {diecast.stage = #ready} {
  %r = tensor.pad %x low[3] high[1] {
  ^bb0(%i: index):
    %v = arith.index_cast %i : index to i64
    tensor.yield %v : i64
  } : tensor<4xi64> to tensor<8xi64>
  return %r : tensor<8xi64>
}

// CHECK-LABEL: @concat
// CHECK: arith.cmpi slt, %[[I:.*]], %c4
// CHECK: tensor.extract %arg0[%[[I]]]
// CHECK: arith.cmpi slt, %[[I]], %c8
// CHECK: tensor.extract %arg1
// CHECK: %[[AT:.*]] = arith.subi %[[I]], %c8
// CHECK: tensor.extract %arg2[%[[AT]]]
func.func @concat(%x: !t, %y: !t, %z: !t) -> tensor<12xf32> attributes {diecast.stage = #ready} {
  %r = tensor.concat dim(0) %x, %y, %z : (!t, !t, !t) -> tensor<12xf32>
  return %r : tensor<12xf32>
}

// A narrow softmax runs in fp32, and rounds once.

// CHECK-LABEL: @softmax
// CHECK: diecast.round {{.*}} : bf16 -> f32
// CHECK: math.exp {{.*}} : f32
// CHECK: arith.divf {{.*}} : f32
// CHECK: diecast.round {{.*}} : f32 -> bf16
!n = tensor<2x4xbf16>
func.func @softmax(%x: !n) -> !n attributes {diecast.stage = #ready} {
  %r = linalg.softmax dimension(1) ins(%x : !n) outs(%x : !n) -> !n
  return %r : !n
}

// An empty tensor becomes zeros only where its values are read.

// CHECK-LABEL: @empty
// CHECK: %[[E:.*]] = tensor.empty
// CHECK: %[[ZEROS:.*]] = linalg.fill
// CHECK: linalg.generic {{.*}} ins(%arg0, %[[ZEROS]] : {{.*}} outs(%[[E]] :
func.func @empty(%x: !t) -> !t attributes {diecast.stage = #ready} {
  %e = tensor.empty() : !t
  %r = linalg.add ins(%x, %e : !t, !t) outs(%e : !t) -> !t
  return %r : !t
}
