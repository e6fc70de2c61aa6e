// How threads share a kernel's loops, as they are before they become branches.

// RUN: diecast-opt %s --split-input-file --diecast-schedule --diecast-merge-dispatches --diecast-lower-to-cpu \
// RUN:   --mlir-print-ir-before=convert-math-to-funcs -o /dev/null 2>&1 | FileCheck %s

// A part takes its share of the tiles, and a tile has up to 4096 elements of one row.

// CHECK-LABEL: func.func @kernel0(%arg0: memref<3x10000xf32>, %arg1: memref<3x10000xf32>,
// CHECK-SAME: %[[PART:.*]]: index, %[[PARTS:.*]]: index)
// CHECK: %[[SHARE:.*]] = arith.muli %c9, %[[PART]]
// CHECK: %[[BEGIN:.*]] = arith.divui %[[SHARE]], %[[PARTS]]
// CHECK: scf.for %{{.*}} = %[[BEGIN]] to
// CHECK: %[[FIRST:.*]] = arith.muli %{{.*}}, %c4096
// CHECK: %[[END:.*]] = arith.minsi %{{.*}}, %c10000
// CHECK: scf.for %{{.*}} = %[[FIRST]] to %[[END]]
!t = tensor<3x10000xf32>
func.func @tiles(%x: !t) -> !t attributes {diecast.stage = "diecast-fuse"} {
  %y = arith.negf %x : !t
  return %y : !t
}

// -----

// A sum is never split, starts in its own tile, and may keep partial sums.

// CHECK-LABEL: func.func @kernel0(%arg0: memref<3xf32>
// CHECK: scf.for %[[ROW:.*]] =
// CHECK: scf.for %{{.*}} = %[[ROW]] to
// CHECK: memref.store
// CHECK: scf.for %{{.*}} = %[[ROW]] to
// CHECK-NEXT: scf.for %{{.*}} = %c0{{.*}} to %c100
// CHECK: arith.addf {{.*}} fastmath<reassoc>
func.func @sum(%x: tensor<3x100xf32>, %start: tensor<3xf32>) -> tensor<3xf32> attributes {diecast.stage = "diecast-fuse"} {
  %y = linalg.reduce { arith.addf } ins(%x : tensor<3x100xf32>) outs(%start : tensor<3xf32>) dimensions = [1]
  return %y : tensor<3xf32>
}

// -----

// One thread takes a row through all nests of a softmax.

// CHECK-LABEL: func.func @kernel0_1_2_3(
// CHECK: arith.maxnumf
// CHECK-NOT: loop_annotation
// CHECK: arith.divf
// CHECK: loop_annotation
!t = tensor<?x64xf32>
func.func @rows(%x: !t) -> !t attributes {diecast.stage = "diecast-fuse"} {
  %y = linalg.softmax dimension(1) ins(%x : !t) outs(%x : !t) -> !t
  return %y : !t
}

// -----

// Independent nests have a loop over tiles each.

// CHECK-LABEL: func.func @kernel0_1(
// CHECK: math.sin
// CHECK: loop_annotation
// CHECK: math.cos
// CHECK: loop_annotation
!t = tensor<?xf32>
func.func @neighbours(%x: !t, %y: !t) -> (!t, !t) attributes {diecast.stage = "diecast-fuse"} {
  %a = math.sin %x : !t
  %b = math.cos %y : !t
  return %a, %b : !t, !t
}

// -----

// Any other kernel is one tile, which frees its temporaries. An axis that is split into two dynamic ones
// is a general reshape, since upstream crashes on it otherwise.

// CHECK-LABEL: func.func @kernel0(%arg0: memref<?xf32>
// CHECK: %[[BEGIN:.*]] = arith.divui
// CHECK: scf.for %{{.*}} = %[[BEGIN]] to
// CHECK: memref.reshape
// CHECK: memref.dealloc
!t = tensor<?xf32>
!m = tensor<?x?xf32>
func.func @whole(%x: !t) -> !t attributes {diecast.stage = "diecast-fuse"} {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %n = tensor.dim %x, %c0 : !t
  %r = scf.for %i = %c1 to %n step %c1 iter_args(%t = %x) -> !t {
    %rest = arith.divui %n, %i : index
    %m = tensor.expand_shape %t [[0, 1]] output_shape [%i, %rest] : !t into !m
    %e = tensor.empty(%rest, %i) : !m
    %mt = linalg.transpose ins(%m : !m) outs(%e : !m) permutation = [1, 0]
    %next = tensor.collapse_shape %mt [[0, 1]] : !m into !t
    scf.yield %next : !t
  }
  return %r : !t
}
