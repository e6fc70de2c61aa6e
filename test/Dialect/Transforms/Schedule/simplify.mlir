// RUN: diecast-opt %s --diecast-simplify | FileCheck %s --implicit-check-not=reads

#ready = "diecast-pin-roundings"
!t = tensor<?xf32>

// CHECK-LABEL: @sizes
// CHECK-NOT: linalg
// CHECK: %[[N:.*]] = tensor.dim %arg0
// CHECK-NEXT: arith.muli %[[N]], %c2
func.func @sizes(%x: !t) -> index attributes {diecast.stage = #ready} {
  %c0 = arith.constant 0 : index
  %y = linalg.exp ins(%x : !t) outs(%x : !t) -> !t
  %n = tensor.dim %y, %c0 : !t
  %twice = affine.apply affine_map<(n) -> (2 * n)>(%n)
  return %twice : index
}

// CHECK-LABEL: @assertions
// CHECK-NEXT: cf.assert %arg0, "first"
// CHECK-NEXT: return
func.func @assertions(%holds: i1) attributes {diecast.stage = #ready} {
  %true = arith.constant true
  cf.assert %true, "always"
  cf.assert %holds, "first"
  cf.assert %holds, "again"
  return
}

// Generics are equal only if their bodies read the same tensor.

// CHECK-LABEL: @equal
// CHECK: %[[A:.*]] = linalg.generic
// CHECK: %[[B:.*]] = linalg.generic
// CHECK: return %[[A]], %[[B]], %[[A]]
!s = tensor<f32>
#scalar = {indexing_maps = [affine_map<() -> ()>], iterator_types = []}
func.func @equal(%x: !s, %y: !s) -> (!s, !s, !s) attributes {diecast.stage = #ready} {
  %a = linalg.generic #scalar outs(%x : !s) {
  ^bb0(%out: f32):
    %v = tensor.extract %x[] : !s
    linalg.yield %v : f32
  } -> !s
  %b = linalg.generic #scalar outs(%x : !s) {
  ^bb0(%out: f32):
    %v = tensor.extract %y[] : !s
    linalg.yield %v : f32
  } -> !s
  %c = linalg.generic #scalar outs(%x : !s) {
  ^bb0(%out: f32):
    %v = tensor.extract %x[] : !s
    linalg.yield %v : f32
  } -> !s
  return %a, %b, %c : !s, !s, !s
}
