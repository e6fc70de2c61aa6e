// RUN: diecast-opt %s --diecast-form-matmuls=transposed | FileCheck %s
// RUN: diecast-opt %s --diecast-form-matmuls | FileCheck %s --check-prefix=GPU --implicit-check-not=diecast.transposed_matmul

#ready = "diecast-insert-guards"
!t = tensor<4x4xf32>
!n = tensor<4x4xbf16>
!v = tensor<4xf32>

// A transposed right operand needs no copy.

// CHECK-LABEL: @plain
// CHECK: diecast.matmul %arg0, %arg1 axis 0
// CHECK: diecast.matmul %arg0, %arg1 axis 1
func.func @plain(%x: !t, %y: !t) -> (!t, !t) attributes {diecast.stage = #ready} {
  %z = arith.constant dense<0.0> : !t
  %a = linalg.matmul ins(%x, %y : !t, !t) outs(%z : !t) -> !t
  %yt = linalg.transpose ins(%y : !t) outs(%z : !t) permutation = [1, 0]
  %b = linalg.matmul ins(%x, %yt : !t, !t) outs(%z : !t) -> !t
  return %a, %b : !t, !t
}

// A matrix that is broadcast over a batch is read once, with the batch as more rows.

// CHECK-LABEL: @broadcast
// CHECK: diecast.matmul %arg0, %arg1 axis 0 {{.*}} tensor<2x4x4xf32>, tensor<4x4xf32>
!batch = tensor<2x4x4xf32>
func.func @broadcast(%x: !batch, %y: !t) -> !batch attributes {diecast.stage = #ready} {
  %z = arith.constant dense<0.0> : !batch
  %b = linalg.broadcast ins(%y : !t) outs(%z : !batch) dimensions = [0]
  %r = linalg.batch_matmul ins(%x, %b : !batch, !batch) outs(%z : !batch) -> !batch
  return %r : !batch
}

// The matrix is always on the right. An operand that computes is read as it is.

// CHECK-LABEL: @vector
// CHECK: %[[V:.*]] = linalg.exp
// CHECK: diecast.matmul %[[V]], %arg0 axis 1
func.func @vector(%x: !t, %y: !v) -> !v attributes {diecast.stage = #ready} {
  %z = arith.constant dense<0.0> : !v
  %v = linalg.exp ins(%y : !v) outs(%z : !v) -> !v
  %r = linalg.matvec ins(%x, %v : !t, !v) outs(%z : !v) -> !v
  return %r : !v
}

// A sum that starts from a tensor, operands of two dtypes, no free axis, a sliding window, and a result
// with an axis that neither operand has.

// CHECK-LABEL: @declined
// CHECK-NOT: diecast.matmul
// CHECK-COUNT-2: linalg.matmul
// CHECK: linalg.dot
// CHECK: linalg.conv_1d
// CHECK: linalg.matmul
func.func @declined(%x: !t, %n: !n, %v: !v, %e: !t) -> (!t, !t, tensor<f32>, tensor<1xf32>, !t) attributes {diecast.stage = #ready} {
  %z = arith.constant dense<0.0> : !t
  %z0 = arith.constant dense<0.0> : tensor<f32>
  %z1 = arith.constant dense<0.0> : tensor<1xf32>
  %a = linalg.matmul ins(%x, %x : !t, !t) outs(%x : !t) -> !t
  %b = linalg.matmul ins(%x, %n : !t, !n) outs(%z : !t) -> !t
  %c = linalg.dot ins(%v, %v : !v, !v) outs(%z0 : tensor<f32>) -> tensor<f32>
  %d = linalg.conv_1d ins(%v, %v : !v, !v) outs(%z1 : tensor<1xf32>) -> tensor<1xf32>
  %rows = linalg.broadcast ins(%v : !v) outs(%e : !t) dimensions = [0]
  %columns = linalg.broadcast ins(%v : !v) outs(%e : !t) dimensions = [1]
  %f = linalg.matmul ins(%rows, %columns : !t, !t) outs(%z : !t) -> !t
  return %a, %b, %c, %d, %f : !t, !t, tensor<f32>, tensor<1xf32>, !t
}

// A gradient is written in its parameter's order and its reduce dtype. On a CPU neither operand is
// transposed, and one that others read in fp32 is rounded as it is read.

// CHECK-LABEL: @gradient
// CHECK: %[[DY:.*]] = diecast.round %arg1
// CHECK: %[[X:.*]] = tensor.collapse_shape %arg0
// CHECK: %[[DW:.*]] = diecast.transposed_matmul %[[DY]], %[[X]] compute bf16 {{.*}} -> tensor<4x4xbf16>
// CHECK-NEXT: diecast.reduce_start "g" ["w"] %[[DW]]
// GPU-LABEL: @gradient
// GPU: %[[DW:.*]] = diecast.matmul {{.*}} axis 0 {{.*}} -> tensor<4x4xbf16>
// GPU-NEXT: diecast.reduce_start "g" ["w"] %[[DW]]
!x = tensor<2x2x4xf32>
!shard = !diecast.stored<4x4, fp32, shard>
func.func @gradient(%x: !x, %dy: !t, %e: !n) -> (!x, !shard) attributes {diecast.stage = #ready} {
  %z = arith.constant dense<0.0> : !t
  %xn = diecast.round %x : !x -> tensor<2x2x4xbf16>
  %rows = tensor.collapse_shape %xn [[0, 1], [2]] : tensor<2x2x4xbf16> into !n
  %xt = linalg.transpose ins(%rows : !n) outs(%e : !n) permutation = [1, 0]
  %dyn = diecast.round %dy : !t -> !n
  %p = linalg.matmul ins(%xt, %dyn : !n, !n) outs(%z : !t) -> !t
  %pt = linalg.transpose ins(%p : !t) outs(%z : !t) permutation = [1, 0]
  %dw = diecast.round %pt : !t -> !n
  %token = diecast.reduce_start "g" ["w"] %dw : !n
  %d = diecast.reduce_wait %token : !shard
  return %x, %d : !x, !shard
}

// The product does not do a reshape.

// CHECK-LABEL: @reshaped_gradient
// CHECK: %[[P:.*]] = diecast.transposed_matmul %arg0, %arg1
// CHECK-NEXT: tensor.collapse_shape %[[P]]
func.func @reshaped_gradient(%x: !t, %dy: !t) -> !diecast.stored<16, fp32, shard> attributes {diecast.stage = #ready} {
  %z = arith.constant dense<0.0> : !t
  %xt = linalg.transpose ins(%x : !t) outs(%z : !t) permutation = [1, 0]
  %p = linalg.matmul ins(%xt, %dy : !t, !t) outs(%z : !t) -> !t
  %dw = tensor.collapse_shape %p [[0, 1]] : !t into tensor<16xf32>
  %token = diecast.reduce_start "g" ["v"] %dw : tensor<16xf32>
  %d = diecast.reduce_wait %token : !diecast.stored<16, fp32, shard>
  return %d : !diecast.stored<16, fp32, shard>
}
