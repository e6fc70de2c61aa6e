// DEFINE: %{run} = diecast-opt %s --split-input-file --diecast-import --diecast-apply-policy \
// DEFINE:   --diecast-layerwise-cast --diecast-shard
// RUN: %{run} --diecast-schedule=cpu-steps --diecast-merge-dispatches | FileCheck %s
// RUN: not %{run} --diecast-merge-dispatches 2>&1 | FileCheck %s --check-prefix=EARLY
// EARLY: diecast-merge-dispatches needs the result of diecast-schedule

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
func.func @softmax(%x: !t, %w: tensor<64x64xf32>) -> (!t, !t) {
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
func.func @short(%x: !t) -> !t {
  %a = linalg.softmax dimension(1) ins(%x : !t) outs(%x : !t) -> !t
  return %a : !t
}

// -----

// CHECK-LABEL: @long
// CHECK-COUNT-4: diecast.dispatch
!t = tensor<2x50000xf32>
func.func @long(%x: !t) -> !t {
  %a = linalg.softmax dimension(1) ins(%x : !t) outs(%x : !t) -> !t
  return %a : !t
}

// -----

// CHECK-LABEL: @unknown
// CHECK-COUNT-4: diecast.dispatch
!t = tensor<2x?xf32>
func.func @unknown(%x: !t) -> !t {
  %a = linalg.softmax dimension(1) ins(%x : !t) outs(%x : !t) -> !t
  return %a : !t
}

// -----

// CHECK-LABEL: @columns
// CHECK-COUNT-4: diecast.dispatch
!t = tensor<64x64xf32>
func.func @columns(%x: !t) -> !t {
  %a = linalg.softmax dimension(0) ins(%x : !t) outs(%x : !t) -> !t
  return %a : !t
}

// -----

// Each row needs the sums of all rows.

// CHECK-LABEL: @other_rows
// CHECK-COUNT-2: diecast.dispatch
!t = tensor<64x64xf32>
func.func @other_rows(%x: !t) -> !t {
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
    -> (tensor<?xf32>, !cache {diecast.state = "cache"}) {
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
    -> (!cache, tensor<?xf32>, !cache {diecast.state = "cache"}) {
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
    -> (tensor<4xi64>, tensor<4xf32>, tensor<4xf32>) {
  %a = arith.divsi %x, %y : tensor<4xi64>
  %b = math.sin %z : tensor<4xf32>
  %c = math.cos %b : tensor<4xf32>
  return %a, %b, %c : tensor<4xi64>, tensor<4xf32>, tensor<4xf32>
}
