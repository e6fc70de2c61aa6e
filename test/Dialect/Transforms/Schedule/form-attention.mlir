// RUN: diecast-opt %s --split-input-file --diecast-form-attention | FileCheck %s

// The step reads keys before their transpose and rounding, and writes its result transposed and rounded.

// CHECK-LABEL: @views
// CHECK-NEXT: tensor.empty
// CHECK-NEXT: %[[Y:.*]] = diecast.attention %arg0, %arg1, %arg2 layouts ["hqd", "hkd", "hke", "qhe"]
// CHECK-SAME: compute bf16 scores f32 {{.*}} -> tensor<4x2x4xbf16>
// CHECK-NEXT: %[[WIDE:.*]] = diecast.round %[[Y]]
// CHECK-NEXT: return %[[WIDE]]
!t = tensor<2x4x4xf32>
!n = tensor<2x4x4xbf16>
!y = tensor<4x2x4xbf16>
func.func @views(%q: !n, %k: !t, %v: !n, %e: !n, %f: !y) -> tensor<4x2x4xf32> attributes {diecast.stage = "diecast-insert-guards"} {
  %z = arith.constant dense<0.0> : !t
  %kn = diecast.round %k : !t -> !n
  %kt = linalg.transpose ins(%kn : !n) outs(%e : !n) permutation = [0, 2, 1]
  %s = linalg.batch_matmul ins(%q, %kt : !n, !n) outs(%z : !t) -> !t
  %p = linalg.softmax dimension(2) ins(%s : !t) outs(%z : !t) -> !t
  %pn = diecast.round %p : !t -> !n
  %o = linalg.batch_matmul ins(%pn, %v : !n, !n) outs(%z : !t) -> !t
  %on = diecast.round %o : !t -> !n
  %y = linalg.transpose ins(%on : !n) outs(%f : !y) permutation = [1, 0, 2]
  %wide = diecast.round %y : !y -> tensor<4x2x4xf32>
  return %wide : tensor<4x2x4xf32>
}

// -----

// Keys and values that are repeated for a group of heads are read before that, but only if both are.

// CHECK-LABEL: @grouped
// CHECK: %[[REPEATED:.*]] = tensor.collapse_shape
// CHECK: diecast.attention %arg0, %arg1, %arg1 layouts ["hqd", "hkd", "hke", "hqe"]
// CHECK: diecast.attention %arg0, %[[REPEATED]], %arg0
#q = affine_map<(h, q, k, d) -> (h, q, d)>
#k = affine_map<(h, q, k, d) -> (h, k, d)>
#s = affine_map<(h, q, k, d) -> (h, q, k)>
!t = tensor<6x4x4xf32>
!groups = tensor<2x3x4x4xf32>
func.func @grouped(%q: !t, %k: tensor<2x4x4xf32>, %e: !groups) -> (!t, !t) attributes {diecast.stage = "diecast-insert-guards"} {
  %z = arith.constant dense<0.0> : !t
  %b = linalg.broadcast ins(%k : tensor<2x4x4xf32>) outs(%e : !groups) dimensions = [1]
  %r = tensor.collapse_shape %b [[0, 1], [2], [3]] : !groups into !t
  %s0 = linalg.batch_matmul indexing_maps = [#q, #k, #s] ins(%q, %r : !t, !t) outs(%z : !t) -> !t
  %p0 = linalg.softmax dimension(2) ins(%s0 : !t) outs(%z : !t) -> !t
  %y0 = linalg.batch_matmul ins(%p0, %r : !t, !t) outs(%z : !t) -> !t
  %s1 = linalg.batch_matmul indexing_maps = [#q, #k, #s] ins(%q, %r : !t, !t) outs(%z : !t) -> !t
  %p1 = linalg.softmax dimension(2) ins(%s1 : !t) outs(%z : !t) -> !t
  %y1 = linalg.batch_matmul ins(%p1, %q : !t, !t) outs(%z : !t) -> !t
  return %y0, %y1 : !t, !t
}

// -----

#q = affine_map<(q, k, d) -> (q, d)>
#k = affine_map<(q, k, d) -> (k, d)>
#s = affine_map<(q, k, d) -> (q, k)>
#same = affine_map<(q, k) -> (q, k)>
!t = tensor<4x4xf32>
!row = tensor<4xf32>

// The step rounds an operand once, and reads through no other reshape.

// CHECK-LABEL: @other_views
// CHECK: %[[Q:.*]] = diecast.round %arg0
// CHECK: %[[K:.*]] = tensor.expand_shape
// CHECK: diecast.attention %[[Q]], %[[K]], %[[K]]
func.func @other_views(%x: !t, %flat: tensor<16xf32>) -> tensor<16xf32> attributes {diecast.stage = "diecast-insert-guards"} {
  %z = arith.constant dense<0.0> : !t
  %n = diecast.round %x : !t -> tensor<4x4xbf16>
  %q = diecast.round %n : tensor<4x4xbf16> -> !t
  %k = tensor.expand_shape %flat [[0, 1]] output_shape [4, 4] : tensor<16xf32> into !t
  %s = linalg.matmul indexing_maps = [#q, #k, #s] ins(%q, %k : !t, !t) outs(%z : !t) -> !t
  %p = linalg.softmax dimension(1) ins(%s : !t) outs(%z : !t) -> !t
  %y = linalg.matmul ins(%p, %k : !t, !t) outs(%z : !t) -> !t
  %r = tensor.collapse_shape %y [[0, 1]] : !t into tensor<16xf32>
  return %r : tensor<16xf32>
}

// CHECK-LABEL: @mask_of_keys
// CHECK: diecast.attention {{.*}} mask(%arg1 : tensor<4xf32>) layouts ["qd", "kd", "ke", "qe", "k"]
func.func @mask_of_keys(%x: !t, %mask: !row) -> !t attributes {diecast.stage = "diecast-insert-guards"} {
  %z = arith.constant dense<0.0> : !t
  %s = linalg.matmul indexing_maps = [#q, #k, #s] ins(%x, %x : !t, !t) outs(%z : !t) -> !t
  %m = linalg.generic {indexing_maps = [#same, affine_map<(q, k) -> (k)>, #same], iterator_types = ["parallel", "parallel"]}
      ins(%s, %mask : !t, !row) outs(%z : !t) {
  ^bb0(%score: f32, %bias: f32, %out: f32):
    %sum = arith.addf %score, %bias : f32
    linalg.yield %sum : f32
  } -> !t
  %p = linalg.softmax dimension(1) ins(%m : !t) outs(%z : !t) -> !t
  %y = linalg.matmul ins(%p, %x : !t, !t) outs(%z : !t) -> !t
  return %y : !t
}

// A mask must end in the keys.

// CHECK-LABEL: @mask_of_queries
// CHECK: linalg.softmax
func.func @mask_of_queries(%x: !t, %mask: !row) -> !t attributes {diecast.stage = "diecast-insert-guards"} {
  %z = arith.constant dense<0.0> : !t
  %s = linalg.matmul indexing_maps = [#q, #k, #s] ins(%x, %x : !t, !t) outs(%z : !t) -> !t
  %m = linalg.generic {indexing_maps = [#same, affine_map<(q, k) -> (q)>, #same], iterator_types = ["parallel", "parallel"]}
      ins(%s, %mask : !t, !row) outs(%z : !t) {
  ^bb0(%score: f32, %bias: f32, %out: f32):
    %sum = arith.addf %score, %bias : f32
    linalg.yield %sum : f32
  } -> !t
  %p = linalg.softmax dimension(1) ins(%m : !t) outs(%z : !t) -> !t
  %y = linalg.matmul ins(%p, %x : !t, !t) outs(%z : !t) -> !t
  return %y : !t
}

// Probabilities that are read again must be stored.

// CHECK-LABEL: @shared
// CHECK-NOT: diecast.attention
func.func @shared(%x: !t) -> (!t, !t) attributes {diecast.stage = "diecast-insert-guards"} {
  %z = arith.constant dense<0.0> : !t
  %s = linalg.matmul indexing_maps = [#q, #k, #s] ins(%x, %x : !t, !t) outs(%z : !t) -> !t
  %p = linalg.softmax dimension(1) ins(%s : !t) outs(%z : !t) -> !t
  %y = linalg.matmul ins(%p, %x : !t, !t) outs(%z : !t) -> !t
  return %y, %p : !t, !t
}

// A softmax of columns, scores that start from a tensor, and keys that do not end in their depth.

// CHECK-LABEL: @declined
// CHECK-COUNT-3: linalg.softmax
func.func @declined(%x: !t) -> (!t, !t, !t) attributes {diecast.stage = "diecast-insert-guards"} {
  %z = arith.constant dense<0.0> : !t
  %s0 = linalg.matmul indexing_maps = [#q, #k, #s] ins(%x, %x : !t, !t) outs(%z : !t) -> !t
  %p0 = linalg.softmax dimension(0) ins(%s0 : !t) outs(%z : !t) -> !t
  %y0 = linalg.matmul ins(%p0, %x : !t, !t) outs(%z : !t) -> !t
  %s1 = linalg.matmul indexing_maps = [#q, #k, #s] ins(%x, %x : !t, !t) outs(%x : !t) -> !t
  %p1 = linalg.softmax dimension(1) ins(%s1 : !t) outs(%z : !t) -> !t
  %y1 = linalg.matmul ins(%p1, %x : !t, !t) outs(%z : !t) -> !t
  %s2 = linalg.matmul ins(%x, %x : !t, !t) outs(%z : !t) -> !t
  %p2 = linalg.softmax dimension(1) ins(%s2 : !t) outs(%z : !t) -> !t
  %y2 = linalg.matmul ins(%p2, %x : !t, !t) outs(%z : !t) -> !t
  return %y0, %y1, %y2 : !t, !t, !t
}

// -----

// Keys can be read with a first axis of size 1, but not as the first of three matrices.

// CHECK-LABEL: @first_matrix
// CHECK: diecast.attention %arg0, %arg1, %arg0 layouts ["qd", "1kd", "ke", "qe"]
// CHECK: linalg.softmax
#first = [affine_map<(q, k, d) -> (q, d)>, affine_map<(q, k, d) -> (0, k, d)>, affine_map<(q, k, d) -> (q, k)>]
#product = {indexing_maps = #first, iterator_types = ["parallel", "parallel", "reduction"]}
!t = tensor<4x4xf32>
func.func @first_matrix(%q: !t, %one: tensor<1x4x4xf32>, %three: tensor<3x4x4xf32>) -> (!t, !t)
    attributes {diecast.stage = "diecast-insert-guards"} {
  %z = arith.constant dense<0.0> : !t
  %s0 = linalg.generic #product ins(%q, %one : !t, tensor<1x4x4xf32>) outs(%z : !t) {
  ^bb0(%a: f32, %b: f32, %sum: f32):
    %next = math.fma %a, %b, %sum : f32
    linalg.yield %next : f32
  } -> !t
  %p0 = linalg.softmax dimension(1) ins(%s0 : !t) outs(%z : !t) -> !t
  %y0 = linalg.matmul ins(%p0, %q : !t, !t) outs(%z : !t) -> !t
  %s1 = linalg.generic #product ins(%q, %three : !t, tensor<3x4x4xf32>) outs(%z : !t) {
  ^bb0(%a: f32, %b: f32, %sum: f32):
    %next = math.fma %a, %b, %sum : f32
    linalg.yield %next : f32
  } -> !t
  %p1 = linalg.softmax dimension(1) ins(%s1 : !t) outs(%z : !t) -> !t
  %y1 = linalg.matmul ins(%p1, %q : !t, !t) outs(%z : !t) -> !t
  return %y0, %y1 : !t, !t
}

// -----

// A copy of that first matrix can be read.

// CHECK-LABEL: @copied_matrix
// CHECK: diecast.attention {{.*}} layouts ["qd", "kd", "ke", "qe"]
!t = tensor<4x4xf32>
func.func @copied_matrix(%q: !t, %keys: tensor<3x4x4xf32>) -> !t attributes {diecast.stage = "diecast-insert-guards"} {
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
