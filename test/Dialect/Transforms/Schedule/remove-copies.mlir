// RUN: diecast-opt %s --split-input-file --linalg-generalize-named-ops --diecast-remove-copies | FileCheck %s

// A transpose that moves only axes of size 1 is a reshape.

// CHECK-LABEL: @unit_transpose
// CHECK-NOT: linalg.generic
// CHECK: tensor.expand_shape {{.*}} into tensor<?x1x4xf32>
// CHECK: linalg.generic {{.*}} outs(%{{.*}} : tensor<4x1x?xf32>)
func.func @unit_transpose(%x: tensor<1x?x4xf32>) -> (tensor<?x1x4xf32>, tensor<4x1x?xf32>)
    attributes {diecast.stage = "diecast-simplify"} {
  %c1 = arith.constant 1 : index
  %n = tensor.dim %x, %c1 : tensor<1x?x4xf32>
  %e = tensor.empty(%n) : tensor<?x1x4xf32>
  %a = linalg.transpose ins(%x : tensor<1x?x4xf32>) outs(%e : tensor<?x1x4xf32>) permutation = [1, 0, 2]
  %f = tensor.empty(%n) : tensor<4x1x?xf32>
  %b = linalg.transpose ins(%x : tensor<1x?x4xf32>) outs(%f : tensor<4x1x?xf32>) permutation = [2, 0, 1]
  return %a, %b : tensor<?x1x4xf32>, tensor<4x1x?xf32>
}

// -----

// A product writes the dtype that it rounds to anyway, even through a reshape, but no other, and not if
// something else reads it.

// CHECK-LABEL: @narrowed
// CHECK: %[[A:.*]] = diecast.fused_gemm {{.*}} -> tensor<2x8xbf16>
// CHECK-NEXT: %[[FLAT:.*]] = tensor.collapse_shape %[[A]]
// CHECK-COUNT-2: diecast.round
// CHECK: return %[[FLAT]],
!x = tensor<2x8xf32>
!flat = tensor<16xf32>
!bf16 = tensor<16xbf16>
!w = !diecast.stored<8x8, bf16>
func.func @narrowed(%x: !x, %w: !w, %e: !bf16) -> (!bf16, !bf16, !bf16, !x) attributes {diecast.stage = "diecast-simplify"} {
  %a = diecast.fused_gemm %x, %w axis 1 offsets [0, 0] compute bf16 output bf16 into %x : !x, !w -> !x
  %fa = tensor.collapse_shape %a [[0, 1]] : !x into !flat
  %ra = linalg.map ins(%fa : !flat) outs(%e : !bf16) (%in: f32, %out: bf16) {
    %n = diecast.round %in : f32 -> bf16
    linalg.yield %n : bf16
  }
  %b = diecast.fused_gemm %x, %w axis 1 offsets [0, 0] compute bf16 output f32 into %x : !x, !w -> !x
  %fb = tensor.collapse_shape %b [[0, 1]] : !x into !flat
  %rb = linalg.map ins(%fb : !flat) outs(%e : !bf16) (%in: f32, %out: bf16) {
    %n = diecast.round %in : f32 -> bf16
    linalg.yield %n : bf16
  }
  %c = diecast.fused_gemm %x, %w axis 1 offsets [0, 0] compute bf16 output bf16 into %x : !x, !w -> !x
  %fc = tensor.collapse_shape %c [[0, 1]] : !x into !flat
  %rc = linalg.map ins(%fc : !flat) outs(%e : !bf16) (%in: f32, %out: bf16) {
    %n = diecast.round %in : f32 -> bf16
    linalg.yield %n : bf16
  }
  return %ra, %rb, %rc, %c : !bf16, !bf16, !bf16, !x
}

// -----

// Attention writes its result in any order that ends in the depth.

// CHECK-LABEL: @transposed
// CHECK: diecast.attention {{.*}} "qbhe"] {{.*}} -> tensor<4x2x3x16xf32>
// CHECK-NOT: linalg.generic
// CHECK: diecast.attention {{.*}} "bhqe"]
// CHECK: linalg.generic
!t = tensor<2x3x4x16xf32>
!rows = tensor<4x2x3x16xf32>
!columns = tensor<2x3x16x4xf32>
func.func @transposed(%x: !t, %y: !t) -> (!rows, !columns) attributes {diecast.stage = "diecast-simplify"} {
  %e = tensor.empty() : !t
  %a = diecast.attention %x, %x, %x layouts ["bhqd", "bhkd", "bhke", "bhqe"]
      scale 1.0 compute f32 scores f32 into %e : !t, !t, !t -> !t
  %f = tensor.empty() : !rows
  %p = linalg.transpose ins(%a : !t) outs(%f : !rows) permutation = [2, 0, 1, 3]
  %b = diecast.attention %y, %y, %y layouts ["bhqd", "bhkd", "bhke", "bhqe"]
      scale 1.0 compute f32 scores f32 into %e : !t, !t, !t -> !t
  %g = tensor.empty() : !columns
  %q = linalg.transpose ins(%b : !t) outs(%g : !columns) permutation = [0, 1, 3, 2]
  return %p, %q : !rows, !columns
}

// -----

// Attention reads the old state, so it cannot move behind the update to where the copy is.

// CHECK-LABEL: @before_update
// CHECK: diecast.attention {{.*}} "hqe"]
// CHECK: diecast.update
// CHECK: linalg.generic
!t = tensor<2x2x4xf32>
func.func @before_update(%x: !t, %state: !t, %at: index) -> (!t, !t) attributes {diecast.stage = "diecast-simplify"} {
  %a = diecast.attention %x, %state, %state layouts ["hqd", "hkd", "hke", "hqe"]
      scale 1.0 compute f32 scores f32 into %x : !t, !t, !t -> !t
  %new = diecast.update %x into %state axis 1 at %at : !t into !t
  %p = linalg.transpose ins(%a : !t) outs(%x : !t) permutation = [1, 0, 2]
  return %p, %new : !t, !t
}

// -----

// A plain copy is its source, and one that only drops an axis of size 1 is one reshape. Arithmetic is no copy.

// CHECK-LABEL: @plain
// CHECK-NEXT: %[[DROPPED:.*]] = tensor.collapse_shape %arg1
// CHECK: math.exp
// CHECK: arith.addf
// CHECK: return %arg0, %[[DROPPED]],
!t = tensor<4xf32>
func.func @plain(%x: !t, %y: tensor<1x4xf32>) -> (!t, !t, !t, !t) attributes {diecast.stage = "diecast-simplify"} {
  %a = linalg.copy ins(%x : !t) outs(%x : !t) -> !t
  %b = linalg.generic {indexing_maps = [affine_map<(i) -> (0, i)>, affine_map<(i) -> (i)>], iterator_types = ["parallel"]}
      ins(%y : tensor<1x4xf32>) outs(%x : !t) {
  ^bb0(%in: f32, %out: f32):
    linalg.yield %in : f32
  } -> !t
  %c = linalg.exp ins(%x : !t) outs(%x : !t) -> !t
  %d = linalg.add ins(%x, %x : !t, !t) outs(%x : !t) -> !t
  return %a, %b, %c, %d : !t, !t, !t, !t
}
