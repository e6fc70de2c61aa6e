// RUN: diecast-opt %s --split-input-file --diecast-import --diecast-apply-policy=policy=%inputs/fp8.yaml \
// RUN:   --diecast-layerwise-cast --diecast-shard --diecast-fuse --diecast-schedule \
// RUN:   --diecast-merge-gemms | FileCheck %s

// Products of one input run where the first did, and a bias is cast before that. A fourth stays
// apart, as does one of another input.

// CHECK-LABEL: func.func @side_by_side
// CHECK:      %[[BIAS:.*]] = diecast.cast
// CHECK:      %[[ALL:.*]]:3 = diecast.merged_gemm -> tensor<4x16xf32>, tensor<4x8xf32>, tensor<4x8xf32> {
// CHECK-NEXT:   %[[Q:.*]] = diecast.fused_gemm %arg0
// CHECK-NEXT:   %[[K:.*]] = diecast.fused_gemm %arg0, {{.*}} bias(%[[BIAS]]
// CHECK-NEXT:   %[[V:.*]] = diecast.fused_gemm %arg0
// CHECK-NEXT:   diecast.yield %[[Q]], %[[K]], %[[V]]
// CHECK-NOT:  diecast.merged_gemm
// CHECK:      %[[OTHER:.*]] = diecast.fused_gemm %arg1
// CHECK:      %[[FOURTH:.*]] = diecast.fused_gemm %arg0
// CHECK:      return %[[ALL]]#0, %[[OTHER]], %[[ALL]]#1, %[[ALL]]#2, %[[FOURTH]]
!x = tensor<4x32xf32>
!w = tensor<8x32xf32>
!y = tensor<4x8xf32>
#x = affine_map<(m, n, k) -> (m, k)>
#w = affine_map<(m, n, k) -> (n, k)>
#y = affine_map<(m, n, k) -> (m, n)>
func.func @side_by_side(%x: !x, %x2: !x, %wq: tensor<16x32xf32> {diecast.param = "q.weight"},
                        %wk: !w {diecast.param = "k.weight"}, %bk: tensor<8xf32> {diecast.param = "k.bias"},
                        %wv: !w {diecast.param = "v.weight"}, %wg: !w {diecast.param = "g.weight"})
    -> (tensor<4x16xf32>, !y, !y, !y, !y) {
  %wide = arith.constant dense<0.0> : tensor<4x16xf32>
  %zero = arith.constant dense<0.0> : !y
  %q = linalg.matmul indexing_maps = [#x, #w, #y] ins(%x, %wq : !x, tensor<16x32xf32>) outs(%wide : tensor<4x16xf32>) -> tensor<4x16xf32>
  %o = linalg.matmul indexing_maps = [#x, #w, #y] ins(%x2, %wv : !x, !w) outs(%zero : !y) -> !y
  %s = linalg.matmul indexing_maps = [#x, #w, #y] ins(%x, %wk : !x, !w) outs(%zero : !y) -> !y
  %e = tensor.empty() : !y
  %b = linalg.broadcast ins(%bk : tensor<8xf32>) outs(%e : !y) dimensions = [0]
  %k = arith.addf %s, %b : !y
  %v = linalg.matmul indexing_maps = [#x, #w, #y] ins(%x, %wv : !x, !w) outs(%zero : !y) -> !y
  %g = linalg.matmul indexing_maps = [#x, #w, #y] ins(%x, %wg : !x, !w) outs(%zero : !y) -> !y
  return %q, %o, %k, %v, %g : tensor<4x16xf32>, !y, !y, !y, !y
}

// -----

// A gate and its partner take their activation, though other products of their input come between.
// The next product takes the residual, which is listed after it.

// CHECK-LABEL: func.func @parallel_block
// CHECK:      %[[KV:.*]]:2 = diecast.merged_gemm
// CHECK:      %[[FLAT:.*]] = diecast.merged_gemm -> tensor<?xf32> {
// CHECK-COUNT-2: diecast.fused_gemm %arg0
// CHECK:        diecast.dispatch @[[GATE:epilogue[0-9]+]]
// CHECK:      diecast.merged_gemm -> tensor<?xf32> {
// CHECK-NEXT:   diecast.fused_gemm
// CHECK:        tensor.collapse_shape %arg0
// CHECK:        diecast.dispatch @[[RESIDUAL:epilogue[0-9]+]]
// CHECK-NOT:  diecast.dispatch
// CHECK:      return %[[KV]]#0, %[[KV]]#1
// CHECK-NOT:  func.func private @kernel
// CHECK:      func.func private @[[GATE]]
// CHECK:      ^bb0(%[[G:.*]]: f32, %[[U:.*]]: f32, %{{.*}}: f32)
// CHECK:        %[[T:.*]] = math.tanh %[[G]]
// CHECK:        arith.mulf %[[U]], %[[T]]
// CHECK:      func.func private @[[RESIDUAL]]
// CHECK:      ^bb0(%[[DOWN:.*]]: f32, %[[X:.*]]: f32, %{{.*}}: f32)
// CHECK:        arith.subf %[[X]], %[[DOWN]]
!x = tensor<4x32xf32>
!w = tensor<32x32xf32>
func.func @parallel_block(%x: !x, %wk: !w {diecast.param = "k.weight"}, %wg: !w {diecast.param = "gate.weight"},
                          %wv: !w {diecast.param = "v.weight"}, %wu: !w {diecast.param = "up.weight"},
                          %wd: !w {diecast.param = "down.weight"}) -> (!x, !x, !x) {
  %zero = arith.constant dense<0.0> : !x
  %k = linalg.matmul ins(%x, %wk : !x, !w) outs(%zero : !x) -> !x
  %g = linalg.matmul ins(%x, %wg : !x, !w) outs(%zero : !x) -> !x
  %t = math.tanh %g : !x
  %v = linalg.matmul ins(%x, %wv : !x, !w) outs(%zero : !x) -> !x
  %u = linalg.matmul ins(%x, %wu : !x, !w) outs(%zero : !x) -> !x
  %h = arith.mulf %u, %t : !x
  %d = linalg.matmul ins(%h, %wd : !x, !w) outs(%zero : !x) -> !x
  %y = arith.subf %x, %d : !x
  return %k, %v, %y : !x, !x, !x
}

// -----

// A product with a second reader, as a backward pass is, must reach memory. Only the other can
// take the activation.

// CHECK-LABEL: func.func @saved
// CHECK:      %[[G:.*]] = diecast.fused_gemm
// CHECK:      diecast.merged_gemm -> tensor<?xf32> {
// CHECK-NEXT:   diecast.fused_gemm
// CHECK-NOT:    diecast.fused_gemm
// CHECK:        tensor.collapse_shape %[[G]]
// CHECK:      return %[[G]],
!x = tensor<4x32xf32>
!w = tensor<32x32xf32>
func.func @saved(%x: !x, %wg: !w {diecast.param = "gate.weight"}, %wu: !w {diecast.param = "up.weight"}) -> (!x, !x) {
  %zero = arith.constant dense<0.0> : !x
  %g = linalg.matmul ins(%x, %wg : !x, !w) outs(%zero : !x) -> !x
  %u = linalg.matmul ins(%x, %wu : !x, !w) outs(%zero : !x) -> !x
  %h = arith.mulf %g, %u : !x
  return %g, %h : !x, !x
}

// -----

// A rounding that changes no value becomes the product's type, and so keeps no siblings apart.

// CHECK-LABEL: func.func @narrowed
// CHECK:      diecast.merged_gemm -> tensor<4x32xbf16>, tensor<4x32xbf16> {
// CHECK-NOT:  diecast.dispatch
// CHECK-NOT:  func.func private
!x = tensor<4x32xf32>
!y = tensor<4x32xbf16>
!w = tensor<32x32xf32>
func.func @narrowed(%x: !x, %wq: !w {diecast.param = "q.weight"}, %wk: !w {diecast.param = "k.weight"}) -> (!y, !y) {
  %zero = arith.constant dense<0.0> : !x
  %q = linalg.matmul ins(%x, %wq : !x, !w) outs(%zero : !x) -> !x
  %k = linalg.matmul ins(%x, %wk : !x, !w) outs(%zero : !x) -> !x
  %a = arith.truncf %q : !x to !y
  %b = arith.truncf %k : !x to !y
  return %a, %b : !y, !y
}

// -----

// Weights of different layers are not gathered at the same time. A reader that changes the order of
// the elements is no epilogue, nor is one that needs a later result.

// CHECK-LABEL: func.func @apart
// CHECK-NOT:  diecast.merged_gemm
// CHECK-COUNT-2: diecast.fused_gemm
// CHECK-NOT:  diecast.merged_gemm
// CHECK:      return
!x = tensor<32x32xf32>
func.func @apart(%x: !x, %w0: !x {diecast.param = "layers.0.weight"}, %w1: !x {diecast.param = "layers.1.weight"}) -> (!x, !x) {
  %zero = arith.constant dense<0.0> : !x
  %a = linalg.matmul ins(%x, %w0 : !x, !x) outs(%zero : !x) -> !x
  %b = linalg.matmul ins(%x, %w1 : !x, !x) outs(%zero : !x) -> !x
  %e = tensor.empty() : !x
  %n = math.exp %b : !x
  %t = linalg.transpose ins(%n : !x) outs(%e : !x) permutation = [1, 0]
  %y = arith.addf %a, %t : !x
  return %t, %y : !x, !x
}

// -----

// A product that the backward pass computes again stays there.

// CHECK-LABEL: func.func @again
// CHECK-NOT:  diecast.merged_gemm
// CHECK-COUNT-2: diecast.fused_gemm %arg0
!x = tensor<32x32xf32>
func.func @again(%x: !x, %w: !x {diecast.param = "fc.weight"}) -> (!x, !x {diecast.output = "input_grad.x"}) {
  %zero = arith.constant dense<0.0> : !x
  %a = linalg.matmul ins(%x, %w : !x, !x) outs(%zero : !x) -> !x
  %b = linalg.matmul ins(%x, %w : !x, !x) outs(%zero : !x) -> !x
  return %a, %b : !x, !x
}
