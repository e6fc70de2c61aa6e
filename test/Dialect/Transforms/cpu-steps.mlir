// DEFINE: %{run} = diecast-opt %s --split-input-file --diecast-import --diecast-apply-policy \
// DEFINE:   --diecast-layerwise-cast --diecast-shard
// RUN: %{run} --diecast-schedule=cpu-steps | diecast-opt --split-input-file | FileCheck %s
// RUN: %{run} --diecast-schedule | grep diecast.update

// Attention reads a cache where it lies, after the one part that changes.

// CHECK-LABEL: @cached
// CHECK: %[[NEW:.*]] = diecast.update %arg1 into %arg2 axis 0
// CHECK: diecast.attention %arg0, %[[NEW]], %[[NEW]] layouts ["qd", "kd", "ke", "qe"]
// CHECK-NOT: diecast.dispatch
!t = tensor<2x4xf32>
!cache = tensor<6x4xf32>
!scores = tensor<2x6xf32>
func.func @cached(%q: !t, %k: !t, %cache: !cache {diecast.state = "cache"})
    -> (!t, !cache {diecast.state = "cache"}) {
  %new = tensor.insert_slice %k into %cache[4, 0] [2, 4] [1, 1] : !t into !cache
  %e = tensor.empty() : tensor<4x6xf32>
  %kt = linalg.transpose ins(%new : !cache) outs(%e : tensor<4x6xf32>) permutation = [1, 0]
  %z = arith.constant dense<0.0> : !scores
  %s = linalg.matmul ins(%q, %kt : !t, tensor<4x6xf32>) outs(%z : !scores) -> !scores
  %d = tensor.empty() : !scores
  %p = linalg.softmax dimension(1) ins(%s : !scores) outs(%d : !scores) -> !scores
  %o = arith.constant dense<0.0> : !t
  %y = linalg.matmul ins(%p, %new : !scores, !cache) outs(%o : !t) -> !t
  return %y, %new : !t, !cache
}

// -----

// Probabilities that are read again must be stored, a softmax of columns is no
// attention, and a window on two axes is no stretch.

// CHECK-LABEL: @declined
// CHECK-NOT: diecast.attention
// CHECK-NOT: diecast.update
!t = tensor<4x4xf32>
func.func @declined(%x: !t, %part: tensor<2x2xf32>, %state: !t {diecast.state = "s"})
    -> (!t, !t, !t, !t {diecast.state = "s"}) {
  %z = arith.constant dense<0.0> : !t
  %e = tensor.empty() : !t
  %xt = linalg.transpose ins(%x : !t) outs(%e : !t) permutation = [1, 0]
  %s = linalg.matmul ins(%x, %xt : !t, !t) outs(%z : !t) -> !t
  %p = linalg.softmax dimension(1) ins(%s : !t) outs(%e : !t) -> !t
  %y = linalg.matmul ins(%p, %x : !t, !t) outs(%z : !t) -> !t
  %u = linalg.matmul ins(%y, %xt : !t, !t) outs(%z : !t) -> !t
  %c = linalg.softmax dimension(0) ins(%u : !t) outs(%e : !t) -> !t
  %w = linalg.matmul ins(%c, %x : !t, !t) outs(%z : !t) -> !t
  %new = tensor.insert_slice %part into %state[1, 1] [2, 2] [1, 1] : tensor<2x2xf32> into !t
  return %y, %p, %w, %new : !t, !t, !t, !t
}

// -----

// A dynamic axis is whole if its size is the state's, or is asserted to be.

// CHECK-LABEL: @batched
// CHECK: diecast.update %arg0 into %arg1 axis 0
// CHECK: diecast.update %arg0 into %arg2 axis 0
// CHECK-NOT: diecast.update
!part = tensor<1x?xf32>
!t = tensor<6x?xf32>
func.func @batched(%x: !part, %a: !t {diecast.state = "a"}, %b: !t {diecast.state = "b"}, %c: !t {diecast.state = "c"})
    -> (!t {diecast.state = "a"}, !t {diecast.state = "b"}, !t {diecast.state = "c"}) {
  %one = arith.constant 1 : index
  %batch = tensor.dim %x, %one : !part
  %own = tensor.dim %a, %one : !t
  %other = tensor.dim %b, %one : !t
  %same = arith.cmpi eq, %other, %batch : index
  cf.assert %same, "expected one batch"
  %0 = tensor.insert_slice %x into %a[5, 0] [1, %own] [1, 1] : !part into !t
  %1 = tensor.insert_slice %x into %b[5, 0] [1, %batch] [1, 1] : !part into !t
  %2 = tensor.insert_slice %x into %c[5, 0] [1, %batch] [1, 1] : !part into !t
  return %0, %1, %2 : !t, !t, !t
}

// -----

// The first of three matrices is no axis of size 1.

// CHECK-LABEL: @first_matrix
// CHECK: diecast.attention {{.*}} layouts ["qd", "kd", "ke", "qe"]
!t = tensor<4x4xf32>
func.func @first_matrix(%q: !t, %keys: tensor<3x4x4xf32>) -> !t {
  %z = arith.constant dense<0.0> : !t
  %e = tensor.empty() : !t
  %kt = linalg.generic {indexing_maps = [affine_map<(d, k) -> (0, k, d)>, affine_map<(d, k) -> (d, k)>],
                        iterator_types = ["parallel", "parallel"]} ins(%keys : tensor<3x4x4xf32>) outs(%e : !t) {
  ^bb0(%in: f32, %out: f32):
    linalg.yield %in : f32
  } -> !t
  %k = linalg.transpose ins(%kt : !t) outs(%e : !t) permutation = [1, 0]
  %s = linalg.matmul indexing_maps = [affine_map<(m, n, k) -> (m, k)>, affine_map<(m, n, k) -> (n, k)>, affine_map<(m, n, k) -> (m, n)>]
      ins(%q, %k : !t, !t) outs(%z : !t) -> !t
  %p = linalg.softmax dimension(1) ins(%s : !t) outs(%e : !t) -> !t
  %y = linalg.matmul ins(%p, %q : !t, !t) outs(%z : !t) -> !t
  return %y : !t
}

// -----

// A position that comes from data is left to a kernel.

// CHECK-LABEL: @position_from_data
// CHECK-NOT: diecast.update
// CHECK: diecast.dispatch
!t = tensor<6xf32>
func.func @position_from_data(%position: tensor<i64>, %x: tensor<1xf32>, %state: !t {diecast.state = "s"})
    -> (!t {diecast.state = "s"}) {
  %0 = tensor.extract %position[] : tensor<i64>
  %1 = arith.index_cast %0 : i64 to index
  %2 = tensor.insert_slice %x into %state[%1] [1] [1] : tensor<1xf32> into !t
  return %2 : !t
}
