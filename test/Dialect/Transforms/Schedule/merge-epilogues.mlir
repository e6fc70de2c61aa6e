// Which dispatches diecast-merge-gemms takes as a product's epilogue.

// RUN: diecast-opt %s --split-input-file --diecast-merge-gemms | FileCheck %s

// An epilogue keeps its constants, and a dynamic result gets its shape back. Layers share it, even through a reshape.

// CHECK-LABEL: @scaled
// CHECK: %[[FLAT:.*]] = diecast.merged_gemm -> tensor<?xf32>
// CHECK: diecast.dispatch @epilogue7(
// CHECK: tensor.expand_shape %[[FLAT]] {{.*}} into tensor<?x8xf32>
// CHECK: diecast.dispatch @epilogue7(
// CHECK-NOT: @kernel7
// CHECK: func.func private @epilogue7
// CHECK: arith.constant 2.0
!t = tensor<?x8xf32>
!w = !diecast.stored<8x8, bf16>
#each = affine_map<(i, j) -> (i, j)>
func.func @scaled(%x: !t, %w: !w) -> !t attributes {diecast.stage = "diecast-schedule"} {
  %p = diecast.fused_gemm %x, %w axis 1 offsets [0, 0] compute bf16 output f32 into %x : !t, !w -> !t
  %r = diecast.dispatch @kernel7(%p : !t) into(%x) -> !t
  %q = diecast.fused_gemm %r, %w axis 1 offsets [0, 0] compute bf16 output f32 into %x : !t, !w -> !t
  %view = tensor.cast %q : !t to !t
  %s = diecast.dispatch @kernel7(%view : !t) into(%x) -> !t
  return %s : !t
}
func.func private @kernel7(%x: !t, %e: !t) -> !t {
  %two = arith.constant 2.0 : f32
  %r = linalg.generic {indexing_maps = [#each, #each], iterator_types = ["parallel", "parallel"]} ins(%x : !t) outs(%e : !t) {
  ^bb0(%in: f32, %out: f32):
    %y = arith.mulf %in, %two : f32
    linalg.yield %y : f32
  } -> !t
  return %r : !t
}

// -----

// A kernel that reads a position, one with other ops than constants, one that reduces, one with a scalar
// operand, and one in a nested module, even if a function here has its name.

// CHECK-LABEL: @declined
// CHECK-NOT: diecast.merged_gemm
// CHECK: return
!t = tensor<1xf32>
!w = !diecast.stored<1x1, bf16>
#each = affine_map<(i) -> (i)>
#unary = {indexing_maps = [#each, #each], iterator_types = ["parallel"]}
func.func @declined(%x: !t, %w: !w, %scalar: tensor<f32>) -> !t attributes {diecast.stage = "diecast-schedule"} {
  %0 = diecast.fused_gemm %x, %w axis 1 offsets [0, 0] compute bf16 output f32 into %x : !t, !w -> !t
  %1 = diecast.dispatch @position(%0 : !t) into(%x) -> !t
  %2 = diecast.fused_gemm %1, %w axis 1 offsets [0, 0] compute bf16 output f32 into %x : !t, !w -> !t
  %3 = diecast.dispatch @computed(%2 : !t) into(%x) -> !t
  %4 = diecast.fused_gemm %3, %w axis 1 offsets [0, 0] compute bf16 output f32 into %x : !t, !w -> !t
  %5 = diecast.dispatch @reduces(%4 : !t) into(%x) -> !t
  %6 = diecast.fused_gemm %5, %w axis 1 offsets [0, 0] compute bf16 output f32 into %x : !t, !w -> !t
  %one = tensor.expand_shape %scalar [] output_shape [1] : tensor<f32> into !t
  %7 = diecast.dispatch @add(%6, %one : !t, !t) into(%x) -> !t
  %8 = diecast.fused_gemm %7, %w axis 1 offsets [0, 0] compute bf16 output f32 into %x : !t, !w -> !t
  %9 = diecast.dispatch @library::@add(%8, %x : !t, !t) into(%x) -> !t
  return %9 : !t
}
module @library {
  func.func nested @add(!t, !t, !t) -> !t
}
func.func private @position(%x: !t, %e: !t) -> !t {
  %r = linalg.generic #unary ins(%x : !t) outs(%e : !t) {
  ^bb0(%in: f32, %out: f32):
    %i = linalg.index 0 : index
    %n = arith.index_cast %i : index to i64
    %y = math.fpowi %in, %n : f32, i64
    linalg.yield %y : f32
  } -> !t
  return %r : !t
}
func.func private @computed(%x: !t, %e: !t) -> !t {
  %c0 = arith.constant 0 : index
  %first = tensor.extract %x[%c0] : !t
  %r = linalg.generic #unary ins(%x : !t) outs(%e : !t) {
  ^bb0(%in: f32, %out: f32):
    %y = arith.subf %in, %first : f32
    linalg.yield %y : f32
  } -> !t
  return %r : !t
}
func.func private @reduces(%x: !t, %e: !t) -> !t {
  %r = linalg.generic {indexing_maps = [#each, affine_map<(i) -> (0)>], iterator_types = ["reduction"]} ins(%x : !t) outs(%e : !t) {
  ^bb0(%in: f32, %out: f32):
    linalg.yield %in : f32
  } -> !t
  return %r : !t
}
func.func private @add(%x: !t, %y: !t, %e: !t) -> !t {
  %r = linalg.generic {indexing_maps = [#each, #each, #each], iterator_types = ["parallel"]} ins(%x, %y : !t, !t) outs(%e : !t) {
  ^bb0(%a: f32, %b: f32, %out: f32):
    %sum = arith.addf %a, %b : f32
    linalg.yield %sum : f32
  } -> !t
  return %r : !t
}
