// RUN: diecast-opt %s --diecast-form-attention | FileCheck %s --check-prefix=GPU --implicit-check-not=diecast.attention
// RUN: diecast-opt %s --diecast-form-attention=any-depth | FileCheck %s --check-prefix=CPU

// For a GPU, attention stays separate ops if a depth is above 256 or dynamic.

// GPU: diecast.attention %arg0, %arg0, %arg0
// CPU: diecast.attention %arg0, %arg0, %arg0
// CPU: diecast.attention %arg1, %arg1, %arg0
// CPU: diecast.attention %arg2, %arg2, %arg0
#rows = affine_map<(m, n, k) -> (m, k)>
#columns = affine_map<(m, n, k) -> (n, k)>
#sums = affine_map<(m, n, k) -> (m, n)>
!t = tensor<4x256xf32>
!deep = tensor<4x257xf32>
!dynamic = tensor<4x?xf32>
!s = tensor<4x4xf32>
func.func @depths(%x: !t, %deep: !deep, %dynamic: !dynamic) -> (!t, !t, !t) attributes {diecast.stage = "diecast-insert-guards"} {
  %z = arith.constant dense<0.0> : !s
  %o = arith.constant dense<0.0> : !t
  %e = tensor.empty() : !s
  %s0 = linalg.matmul indexing_maps = [#rows, #columns, #sums] ins(%x, %x : !t, !t) outs(%z : !s) -> !s
  %p0 = linalg.softmax dimension(1) ins(%s0 : !s) outs(%e : !s) -> !s
  %y0 = linalg.matmul ins(%p0, %x : !s, !t) outs(%o : !t) -> !t
  %s1 = linalg.matmul indexing_maps = [#rows, #columns, #sums] ins(%deep, %deep : !deep, !deep) outs(%z : !s) -> !s
  %p1 = linalg.softmax dimension(1) ins(%s1 : !s) outs(%e : !s) -> !s
  %y1 = linalg.matmul ins(%p1, %x : !s, !t) outs(%o : !t) -> !t
  %s2 = linalg.matmul indexing_maps = [#rows, #columns, #sums] ins(%dynamic, %dynamic : !dynamic, !dynamic) outs(%z : !s) -> !s
  %p2 = linalg.softmax dimension(1) ins(%s2 : !s) outs(%e : !s) -> !s
  %y2 = linalg.matmul ins(%p2, %x : !s, !t) outs(%o : !t) -> !t
  return %y0, %y1, %y2 : !t, !t, !t
}
