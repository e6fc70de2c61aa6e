// RUN: diecast-opt %s --resolve-ranked-shaped-type-result-dims --canonicalize --cse | FileCheck %s

// CHECK-LABEL: @a_narrowing_stays
func.func @a_narrowing_stays(%x: f32) -> f32 {
  // CHECK-NEXT: diecast.round %arg0 : f32 -> bf16
  // CHECK-NEXT: diecast.round %{{.*}} : bf16 -> f32
  %a = diecast.round %x : f32 -> bf16
  %b = diecast.round %a : bf16 -> f32
  return %b : f32
}

// CHECK-LABEL: @two_narrowings_stay
func.func @two_narrowings_stay(%x: f32) -> bf16 {
  // CHECK-NEXT: diecast.round %arg0 : f32 -> f16
  // CHECK-NEXT: diecast.round %{{.*}} : f16 -> bf16
  %a = diecast.round %x : f32 -> f16
  %b = diecast.round %a : f16 -> bf16
  return %b : bf16
}

// CHECK-LABEL: @a_widening_goes
func.func @a_widening_goes(%x: bf16) -> (bf16, f16) {
  // CHECK-NEXT: %[[HALF:.*]] = diecast.round %arg0 : bf16 -> f16
  // CHECK-NEXT: return %arg0, %[[HALF]]
  %a = diecast.round %x : bf16 -> f32
  %b = diecast.round %a : f32 -> bf16
  %c = diecast.round %a : f32 -> f16
  return %b, %c : bf16, f16
}

// CHECK-LABEL: @gathers_stay_apart
func.func @gathers_stay_apart(%s: !diecast.stored<4, bf16, shard>) {
  // CHECK-COUNT-2: diecast.gather_start
  %t = diecast.gather_start "." %s : !diecast.stored<4, bf16, shard>
  %u = diecast.gather_start "." %s : !diecast.stored<4, bf16, shard>
  %g = diecast.gather_wait %t : !diecast.stored<4, bf16>
  %h = diecast.gather_wait %u : !diecast.stored<4, bf16>
  diecast.release %t
  diecast.release %u
  return
}

// CHECK-LABEL: @no_change_goes
func.func @no_change_goes(%x: bf16) -> bf16 {
  // CHECK-NEXT: return %arg0
  %a = diecast.round %x : bf16 -> bf16
  return %a : bf16
}

// CHECK-LABEL: @a_pick_has_a_matrix_for_each_number
func.func @a_pick_has_a_matrix_for_each_number(%s: tensor<3x2x2xf32>, %ids: tensor<?xi64>) -> index {
  // CHECK: tensor.dim %arg1, %c0 : tensor<?xi64>
  %zero = arith.constant 0 : index
  %p = diecast.pick %s[%ids] : tensor<3x2x2xf32>, tensor<?xi64> -> tensor<?x2x2xf32>
  %n = tensor.dim %p, %zero : tensor<?x2x2xf32>
  return %n : index
}
