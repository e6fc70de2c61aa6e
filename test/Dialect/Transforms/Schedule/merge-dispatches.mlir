// RUN: diecast-opt %s --split-input-file --diecast-schedule --diecast-merge-dispatches | FileCheck %s

// A softmax is one kernel, which the second one shares. Its parts are erased.

// CHECK-LABEL: @softmax
// CHECK: %[[A:.*]]:4 = diecast.dispatch @[[KERNEL:.*]](%arg0 :
// CHECK: diecast.matmul %[[A]]#3
// CHECK: diecast.dispatch @[[KERNEL]](
// CHECK-NOT: diecast.dispatch
// CHECK: func.func private @[[KERNEL]](
// CHECK: arith.maxnumf
// CHECK: math.exp
// CHECK: arith.addf
// CHECK: arith.divf
// CHECK-NOT: func.func private
!t = tensor<?x64xf32>
func.func @softmax(%x: !t, %w: tensor<64x64xf32>) -> (!t, !t) attributes {diecast.stage = "diecast-fuse"} {
  %a = linalg.softmax dimension(1) ins(%x : !t) outs(%x : !t) -> !t
  %zero = arith.constant 0.0 : f32
  %z = linalg.fill ins(%zero : f32) outs(%x : !t) -> !t
  %p = linalg.matmul ins(%a, %w : !t, tensor<64x64xf32>) outs(%z : !t) -> !t
  %b = linalg.softmax dimension(1) ins(%p : !t) outs(%p : !t) -> !t
  return %a, %b : !t, !t
}

// -----

// Rows that are too short, too long or of unknown length stay apart, as do columns.

// CHECK-LABEL: @short
// CHECK-COUNT-4: diecast.dispatch
!t = tensor<?x8xf32>
func.func @short(%x: !t) -> !t attributes {diecast.stage = "diecast-fuse"} {
  %a = linalg.softmax dimension(1) ins(%x : !t) outs(%x : !t) -> !t
  return %a : !t
}

// -----

// CHECK-LABEL: @long
// CHECK-COUNT-4: diecast.dispatch
!t = tensor<2x50000xf32>
func.func @long(%x: !t) -> !t attributes {diecast.stage = "diecast-fuse"} {
  %a = linalg.softmax dimension(1) ins(%x : !t) outs(%x : !t) -> !t
  return %a : !t
}

// -----

// CHECK-LABEL: @unknown
// CHECK-COUNT-4: diecast.dispatch
!t = tensor<2x?xf32>
func.func @unknown(%x: !t) -> !t attributes {diecast.stage = "diecast-fuse"} {
  %a = linalg.softmax dimension(1) ins(%x : !t) outs(%x : !t) -> !t
  return %a : !t
}

// -----

// CHECK-LABEL: @columns
// CHECK-COUNT-4: diecast.dispatch
!t = tensor<64x64xf32>
func.func @columns(%x: !t) -> !t attributes {diecast.stage = "diecast-fuse"} {
  %a = linalg.softmax dimension(0) ins(%x : !t) outs(%x : !t) -> !t
  return %a : !t
}

// -----

// Each row needs the sums of all rows.

// CHECK-LABEL: @other_rows
// CHECK-COUNT-2: diecast.dispatch
!t = tensor<64x64xf32>
func.func @other_rows(%x: !t) -> !t attributes {diecast.stage = "diecast-fuse"} {
  %z = arith.constant dense<0.0> : tensor<64xf32>
  %s = linalg.reduce { arith.addf } ins(%x : !t) outs(%z : tensor<64xf32>) dimensions = [1]
  %b = linalg.broadcast ins(%s : tensor<64xf32>) outs(%x : !t) dimensions = [0]
  %y = arith.divf %x, %b : !t
  return %y : !t
}

// -----

// Independent neighbours share a kernel, behind which the first one's update moves.

// CHECK-LABEL: @neighbours
// CHECK: %[[R:.*]]:2 = diecast.dispatch
// CHECK-NEXT: diecast.update %[[R]]#0 into %arg2
// CHECK-NOT: diecast.dispatch
!k = tensor<2x4xf32>
!cache = tensor<6x4xf32>
func.func @neighbours(%k: !k, %q: tensor<?xf32>, %cache: !cache {diecast.state = "cache"})
    -> (tensor<?xf32>, !cache {diecast.state = "cache"}) attributes {diecast.stage = "diecast-fuse"} {
  %a = math.sin %k : !k
  %new = tensor.insert_slice %a into %cache[4, 0] [2, 4] [1, 1] : !k into !cache
  %b = math.cos %q : tensor<?xf32>
  return %b, %new : tensor<?xf32>, !cache
}

// -----

// A read of the old state stays ahead of its update, which can then work in place.

// CHECK-LABEL: @old_state
// CHECK: diecast.dispatch @kernel0(%arg2 :
// CHECK: diecast.update
// CHECK: diecast.dispatch @kernel1(
!k = tensor<2x4xf32>
!cache = tensor<6x4xf32>
func.func @old_state(%k: !k, %q: tensor<?xf32>, %cache: !cache {diecast.state = "cache"})
    -> (!cache, tensor<?xf32>, !cache {diecast.state = "cache"}) attributes {diecast.stage = "diecast-fuse"} {
  %a = math.sin %cache : !cache
  %new = tensor.insert_slice %k into %cache[4, 0] [2, 4] [1, 1] : !k into !cache
  %b = math.cos %q : tensor<?xf32>
  return %a, %b, %new : !cache, tensor<?xf32>, !cache
}

// -----

// A kernel with an assertion keeps its place, and so does what reads another's result.

// CHECK-LABEL: @dependent
// CHECK-COUNT-3: diecast.dispatch
func.func @dependent(%x: tensor<4xi64>, %y: tensor<4xi64>, %z: tensor<4xf32>)
    -> (tensor<4xi64>, tensor<4xf32>, tensor<4xf32>) attributes {diecast.stage = "diecast-fuse"} {
  %a = arith.divsi %x, %y : tensor<4xi64>
  %b = math.sin %z : tensor<4xf32>
  %c = math.cos %b : tensor<4xf32>
  return %a, %b, %c : tensor<4xi64>, tensor<4xf32>, tensor<4xf32>
}

// -----

// A product of a row, and a sum of a transposed row, are not the reductions that a row's threads share.

// CHECK-LABEL: @other_reductions
// CHECK-COUNT-4: diecast.dispatch
!t = tensor<64x64xf32>
!v = tensor<64xf32>
func.func @other_reductions(%x: !t, %start: !v) -> (!v, !v) attributes {diecast.stage = "diecast-fuse"} {
  %p = linalg.reduce { arith.mulf } ins(%x : !t) outs(%start : !v) dimensions = [1]
  %a = math.sin %p : !v
  %s = linalg.reduce { arith.addf } ins(%x : !t) outs(%start : !v) dimensions = [0]
  %b = math.cos %s : !v
  return %a, %b : !v, !v
}

// -----

// Nor is a nest with two results.

// CHECK-LABEL: @two_sums
// CHECK-COUNT-2: diecast.dispatch
!t = tensor<64x64xf32>
!v = tensor<64xf32>
func.func @two_sums(%x: !t, %start: !v) -> !v attributes {diecast.stage = "diecast-fuse"} {
  %s:2 = linalg.reduce ins(%x, %x : !t, !t) outs(%start, %start : !v, !v) dimensions = [1] (%a: f32, %b: f32, %c: f32, %d: f32) {
    %sum = arith.addf %a, %c : f32
    %most = arith.maximumf %b, %d : f32
    linalg.yield %sum, %most : f32, f32
  }
  %r = arith.divf %s#0, %s#1 : !v
  return %r : !v
}

// -----

// A nest that reads another's result by index, or starts from it, could need any row.

// CHECK-LABEL: @by_index
// CHECK-COUNT-3: diecast.dispatch
!t = tensor<64x64xf32>
!v = tensor<64xf32>
func.func @by_index(%x: !t, %start: !v) -> (tensor<8xf32>, !v) attributes {diecast.stage = "diecast-fuse"} {
  %s = linalg.reduce { arith.addf } ins(%x : !t) outs(%start : !v) dimensions = [1]
  %a = tensor.extract_slice %s[1] [8] [1] : !v to tensor<8xf32>
  %m = linalg.reduce { arith.maximumf } ins(%x : !t) outs(%s : !v) dimensions = [1]
  return %a, %m : tensor<8xf32>, !v
}

// -----

// An op that writes only a part of its result is no nest.

// CHECK-LABEL: @diagonal
// CHECK-COUNT-2: diecast.dispatch
!t = tensor<4x4xf32>
!v = tensor<4xf32>
func.func @diagonal(%x: !v, %y: !t) -> (!v, !t) attributes {diecast.stage = "diecast-fuse"} {
  %a = math.sin %x : !v
  %d = linalg.generic {indexing_maps = [affine_map<(i) -> (i)>, affine_map<(i) -> (i, i)>], iterator_types = ["parallel"]}
      ins(%x : !v) outs(%y : !t) {
  ^bb0(%in: f32, %out: f32):
    linalg.yield %in : f32
  } -> !t
  return %a, %d : !v, !t
}

// -----

// A size that both kernels take is passed once.

// CHECK-LABEL: @sizes
// CHECK: diecast.dispatch @kernel0_0(%arg0, %arg1 : {{.*}}) sizes(%{{[^,]*}}) into
!t = tensor<?xi64>
func.func @sizes(%x: !t, %y: !t) -> (!t, !t) attributes {diecast.stage = "diecast-fuse"} {
  %c0 = arith.constant 0 : index
  %n = tensor.dim %x, %c0 : !t
  %length = arith.index_cast %n : index to i64
  %a = linalg.map ins(%x : !t) outs(%x : !t) (%in: i64, %out: i64) {
    %sum = arith.addi %in, %length : i64
    linalg.yield %sum : i64
  }
  %b = linalg.map ins(%y : !t) outs(%y : !t) (%in: i64, %out: i64) {
    %sum = arith.addi %in, %length : i64
    linalg.yield %sum : i64
  }
  return %a, %b : !t, !t
}
