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

// Equal ops merge within each pass of a training step. Across the two, only copies do.

// CHECK-LABEL: @computed_again
// CHECK:     %[[COPY:.*]] = linalg.copy
// CHECK:     %[[FIRST:.*]] = linalg.exp
// CHECK-NOT: linalg.copy
// CHECK:     %[[SECOND:.*]] = linalg.exp ins(%[[COPY]]
// CHECK:     linalg.add ins(%[[SECOND]], %[[SECOND]]
func.func @computed_again(%x: !t) -> (!t, !t {diecast.output = "input_grad.x"}) attributes {diecast.stage = #ready} {
  %copy = linalg.copy ins(%x : !t) outs(%x : !t) -> !t
  %y = linalg.exp ins(%copy : !t) outs(%x : !t) -> !t
  %again = linalg.copy ins(%x : !t) outs(%x : !t) -> !t
  %a = linalg.exp ins(%again : !t) outs(%x : !t) -> !t
  %b = linalg.exp ins(%again : !t) outs(%x : !t) -> !t
  %dx = linalg.add ins(%a, %b : !t, !t) outs(%x : !t) -> !t
  return %y, %dx : !t, !t
}
