// RUN: diecast-opt %s --split-input-file --diecast-schedule | FileCheck %s

// A transpose that moves only axes of size 1 is a reshape.

// CHECK-LABEL: @unit_transpose
// CHECK: tensor.expand_shape {{.*}} into tensor<?x1x4xf32>
// CHECK: diecast.dispatch {{.*}} -> tensor<4x1x?xf32>
// CHECK-NOT: diecast.dispatch
func.func @unit_transpose(%x: tensor<1x?x4xf32>) -> (tensor<?x1x4xf32>, tensor<4x1x?xf32>)
    attributes {diecast.stage = "diecast-fuse"} {
  %c1 = arith.constant 1 : index
  %n = tensor.dim %x, %c1 : tensor<1x?x4xf32>
  %e = tensor.empty(%n) : tensor<?x1x4xf32>
  %a = linalg.transpose ins(%x : tensor<1x?x4xf32>) outs(%e : tensor<?x1x4xf32>) permutation = [1, 0, 2]
  %f = tensor.empty(%n) : tensor<4x1x?xf32>
  %b = linalg.transpose ins(%x : tensor<1x?x4xf32>) outs(%f : tensor<4x1x?xf32>) permutation = [2, 0, 1]
  return %a, %b : tensor<?x1x4xf32>, tensor<4x1x?xf32>
}

// -----

// A product writes the dtype that it rounds to anyway, but no other, and not if
// something else reads it.

// CHECK-LABEL: @narrowed
// CHECK: diecast.fused_gemm {{.*}} -> tensor<2x8xbf16>
// CHECK-NOT: diecast.dispatch
// CHECK: diecast.fused_gemm {{.*}} -> tensor<2x8xf32>
// CHECK: diecast.dispatch {{.*}} -> tensor<2x8xf16>
// CHECK: diecast.fused_gemm {{.*}} -> tensor<2x8xf32>
// CHECK: diecast.dispatch {{.*}} -> tensor<2x8xbf16>
!x = tensor<2x8xf32>
!w = !diecast.stored<8x8, bf16>
func.func @narrowed(%x: !x, %u: !w, %v: !w, %w: !w) -> (tensor<2x8xbf16>, tensor<2x8xf16>, tensor<2x8xbf16>, !x)
    attributes {diecast.stage = "diecast-fuse"} {
  %e = tensor.empty() : !x
  %a = diecast.fused_gemm %x, %u axis 1 offsets [0, 0] compute bf16 output bf16 into %e : !x, !w -> !x
  %p = diecast.round %a : !x -> tensor<2x8xbf16>
  %b = diecast.fused_gemm %x, %v axis 1 offsets [0, 0] compute bf16 output bf16 into %e : !x, !w -> !x
  %q = diecast.round %b : !x -> tensor<2x8xf16>
  %c = diecast.fused_gemm %x, %w axis 1 offsets [0, 0] compute bf16 output bf16 into %e : !x, !w -> !x
  %r = diecast.round %c : !x -> tensor<2x8xbf16>
  return %p, %q, %r, %c : tensor<2x8xbf16>, tensor<2x8xf16>, tensor<2x8xbf16>, !x
}

// -----

// Attention writes its result in any order that ends in the depth.

// CHECK-LABEL: @transposed
// CHECK: diecast.attention {{.*}} "qbhe"] {{.*}} -> tensor<4x2x3x16xf32>
// CHECK-NOT: diecast.dispatch
// CHECK: diecast.attention {{.*}} "bhqe"]
// CHECK: diecast.dispatch
!t = tensor<2x3x4x16xf32>
!rows = tensor<4x2x3x16xf32>
!columns = tensor<2x3x16x4xf32>
func.func @transposed(%x: !t, %y: !t) -> (!rows, !columns) attributes {diecast.stage = "diecast-fuse"} {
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
