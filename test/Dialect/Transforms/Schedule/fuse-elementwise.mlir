// RUN: diecast-opt %s --linalg-generalize-named-ops --diecast-fuse-elementwise | FileCheck %s

#ready = "diecast-simplify"
!t = tensor<4xf32>
!m = tensor<4x4xf32>

// CHECK-LABEL: @only_reader
// CHECK: math.exp
// CHECK-NEXT: math.log
func.func @only_reader(%x: !t) -> !t attributes {diecast.stage = #ready} {
  %a = linalg.exp ins(%x : !t) outs(%x : !t) -> !t
  %b = linalg.log ins(%a : !t) outs(%x : !t) -> !t
  return %b : !t
}

// A cheap producer is computed again, and stays for its other readers.

// CHECK-LABEL: @cheap
// CHECK: %[[A:.*]] = linalg.generic
// CHECK: %[[B:.*]] = linalg.generic {{.*}} ins(%arg0 :
// CHECK: arith.negf
// CHECK-NEXT: math.log
// CHECK: return %[[A]], %[[B]]
func.func @cheap(%x: !t) -> (!t, !t) attributes {diecast.stage = #ready} {
  %a = linalg.negf ins(%x : !t) outs(%x : !t) -> !t
  %b = linalg.log ins(%a : !t) outs(%x : !t) -> !t
  return %a, %b : !t, !t
}

// A slow one is not, whether it is shared or broadcast.

// CHECK-LABEL: @slow
// CHECK: %[[A:.*]] = linalg.generic
// CHECK: linalg.generic {{.*}} ins(%[[A]] :
// CHECK: %[[C:.*]] = linalg.generic
// CHECK: linalg.generic {{.*}} ins(%[[C]] :
func.func @slow(%x: !t, %e: !m) -> (!t, !t, !m) attributes {diecast.stage = #ready} {
  %a = linalg.exp ins(%x : !t) outs(%x : !t) -> !t
  %b = linalg.log ins(%a : !t) outs(%x : !t) -> !t
  %c = linalg.tanh ins(%x : !t) outs(%x : !t) -> !t
  %d = linalg.broadcast ins(%c : !t) outs(%e : !m) dimensions = [0]
  return %a, %b, %d : !t, !t, !m
}

// CHECK-LABEL: @assertion
// CHECK: %[[A:.*]] = linalg.generic
// CHECK: linalg.generic {{.*}} ins(%[[A]] :
func.func @assertion(%x: !t, %holds: i1) -> !t attributes {diecast.stage = #ready} {
  %a = linalg.map ins(%x : !t) outs(%x : !t) (%in: f32, %out: f32) {
    cf.assert %holds, "fails"
    linalg.yield %in : f32
  }
  %b = linalg.log ins(%a : !t) outs(%x : !t) -> !t
  return %b : !t
}

// Only the producer's result tells how long loop j is.

// CHECK-LABEL: @only_extent
// CHECK: %[[A:.*]] = linalg.generic
// CHECK: linalg.generic {{.*}} ins(%[[A]] :
!square = tensor<2x2xf32>
func.func @only_extent(%x: tensor<2xf32>, %e: !square, %y: tensor<2x4xf32>) -> tensor<2x4xf32> attributes {diecast.stage = #ready} {
  %a = linalg.broadcast ins(%x : tensor<2xf32>) outs(%e : !square) dimensions = [0]
  %b = linalg.generic {indexing_maps = [affine_map<(i, j) -> (j, i)>, affine_map<(i, j) -> (i, 2 * j)>],
                       iterator_types = ["parallel", "parallel"]} ins(%a : !square) outs(%y : tensor<2x4xf32>) {
  ^bb0(%in: f32, %out: f32):
    linalg.yield %in : f32
  } -> tensor<2x4xf32>
  return %b : tensor<2x4xf32>
}
