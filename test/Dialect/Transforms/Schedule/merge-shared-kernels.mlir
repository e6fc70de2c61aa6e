// RUN: diecast-opt %s --diecast-merge-gemms --diecast-merge-dispatches | FileCheck %s

#ready = "diecast-schedule"
#each = affine_map<(i) -> (i)>
!t = tensor<8xf32>
!w = !diecast.stored<8x8, bf16>

// Each entry merges its own calls, and a kernel stays for as long as any calls it.

// CHECK-LABEL: @with_epilogue
// CHECK: diecast.dispatch @epilogue0(
func.func @with_epilogue(%x: !t, %w: !w) -> !t attributes {diecast.stage = #ready} {
  %p = diecast.fused_gemm %x, %w axis 1 offsets [0, 0] compute bf16 output f32 into %x : !t, !w -> !t
  %r = diecast.dispatch @kernel0(%p : !t) into(%x) -> !t
  return %r : !t
}

// CHECK-LABEL: @with_neighbour
// CHECK: diecast.dispatch @kernel0_0(%arg0, %arg1 :
func.func @with_neighbour(%x: !t, %y: !t) -> (!t, !t) attributes {diecast.stage = #ready} {
  %e = tensor.empty() : !t
  %a = diecast.dispatch @kernel0(%x : !t) into(%e) -> !t
  %b = diecast.dispatch @kernel0(%y : !t) into(%e) -> !t
  return %a, %b : !t, !t
}

// A kernel in a nested module is not the function of its name in this one.

// CHECK-LABEL: @with_declaration
// CHECK: diecast.dispatch @kernel0(
// CHECK: diecast.dispatch @library::@kernel0(
func.func @with_declaration(%x: !t, %y: !t) -> (!t, !t) attributes {diecast.stage = #ready} {
  %e = tensor.empty() : !t
  %a = diecast.dispatch @kernel0(%x : !t) into(%e) -> !t
  %b = diecast.dispatch @library::@kernel0(%y : !t) into(%e) -> !t
  return %a, %b : !t, !t
}
module @library {
  func.func nested @kernel0(!t, !t) -> !t
}

// CHECK: func.func private @kernel0(
func.func private @kernel0(%x: !t, %e: !t) -> !t {
  %r = linalg.generic {indexing_maps = [#each, #each], iterator_types = ["parallel"]} ins(%x : !t) outs(%e : !t) {
  ^bb0(%in: f32, %out: f32):
    %y = math.exp %in : f32
    linalg.yield %y : f32
  } -> !t
  return %r : !t
}
