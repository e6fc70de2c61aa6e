// RUN: diecast-opt %s --split-input-file \
// RUN:   "--diecast-pipeline=target=sm_90a text='{version: 1, rules: [{kind: weight, storage: fp8_e4m3:channel, compute: bf16}]}'" \
// RUN:   | FileCheck %s

// Products of 200, 8 and 8 features take 2, 1 and 1 tiles of one launch. Each has its own result and
// count of reads, and they share the 8 wgmmas of one loop.

// CHECK-LABEL: func.func @side_by_side
// CHECK-DAG:  %[[TILES:.*]] = arith.constant 4 : index
// CHECK-DAG:  %[[WIDE:.*]] = arith.constant 6400 : index
// CHECK-DAG:  %[[NARROW:.*]] = arith.constant 256 : index
// CHECK:      %[[R:.*]]:4 = diecast.launch [@kernels::@gemm16_0] blocks(%[[TILES]])
// CHECK-SAME:   reading(%[[WIDE]], %[[NARROW]], %[[NARROW]] of
// CHECK-NOT:  diecast.launch
// CHECK:      return %[[R]]#0, %[[R]]#1, %[[R]]#2
// CHECK:      llvm.func @gemm16_0
// CHECK-COUNT-8: wgmma.mma_async
// CHECK-NOT:  wgmma.mma_async
!x = tensor<4x32xf32>
!w = tensor<8x32xf32>
!y = tensor<4x8xf32>
#x = affine_map<(m, n, k) -> (m, k)>
#w = affine_map<(m, n, k) -> (n, k)>
#y = affine_map<(m, n, k) -> (m, n)>
func.func @side_by_side(%x: !x, %wq: tensor<200x32xf32> {diecast.param = "q.weight"},
                        %wk: !w {diecast.param = "k.weight"}, %wv: !w {diecast.param = "v.weight"})
    -> (tensor<4x200xf32>, !y, !y) {
  %wide = arith.constant dense<0.0> : tensor<4x200xf32>
  %zero = arith.constant dense<0.0> : !y
  %q = linalg.matmul indexing_maps = [#x, #w, #y] ins(%x, %wq : !x, tensor<200x32xf32>) outs(%wide : tensor<4x200xf32>) -> tensor<4x200xf32>
  %k = linalg.matmul indexing_maps = [#x, #w, #y] ins(%x, %wk : !x, !w) outs(%zero : !y) -> !y
  %v = linalg.matmul indexing_maps = [#x, #w, #y] ins(%x, %wv : !x, !w) outs(%zero : !y) -> !y
  return %q, %k, %v : tensor<4x200xf32>, !y, !y
}

// -----

// A product of activations takes its epilogue too, though it is in no merged GEMM.

// CHECK-LABEL: func.func @epilogues
// CHECK:      diecast.launch [@kernels::@kernel0]
// CHECK-NOT:  diecast.launch
// CHECK:      diecast.launch [@kernels::@gemm16_0]
// CHECK-NOT:  diecast.launch
// CHECK:      diecast.launch [@kernels::@matmul16_0] {{.*}}, %arg1, %arg0 : tensor<4x32xf32>, tensor<32x32xf32>, tensor<4x32xf32>)
// CHECK-NOT:  diecast.launch
// CHECK:      return
!x = tensor<4x32xf32>
!w = tensor<32x32xf32>
func.func @epilogues(%x: !x, %other: !w, %w: !w {diecast.param = "weight"}) -> !x {
  %zero = arith.constant dense<0.0> : !x
  %a = linalg.matmul ins(%x, %w : !x, !w) outs(%zero : !x) -> !x
  %t = math.tanh %a : !x
  %b = linalg.matmul ins(%t, %other : !x, !w) outs(%zero : !x) -> !x
  %y = arith.subf %x, %b : !x
  return %y : !x
}

// -----

// The sum is the epilogue of the later product, and the earlier one is its operand.

// CHECK-LABEL: func.func @sum_of_products
// CHECK:      %[[A:.*]]:2 = diecast.launch [@kernels::@matmul16_0] {{.*}} (%arg0, %arg1 :
// CHECK:      diecast.launch [@kernels::@gemm16_0] {{.*}} (%{{[0-9]+}}, %[[A]]#0 :
// CHECK-NOT:  diecast.launch
// CHECK:      return
!x = tensor<4x32xf32>
!w = tensor<32x32xf32>
func.func @sum_of_products(%x: !x, %other: !w, %w: !w {diecast.param = "weight"}) -> !x {
  %zero = arith.constant dense<0.0> : !x
  %a = linalg.matmul ins(%x, %other : !x, !w) outs(%zero : !x) -> !x
  %b = linalg.matmul ins(%x, %w : !x, !w) outs(%zero : !x) -> !x
  %y = arith.subf %a, %b : !x
  return %y : !x
}

// -----

// A product's bias is read only by the blocks that have that product. Others add -0.

// CHECK-LABEL: func.func @one_bias
// CHECK:      %[[BIAS:.*]] = diecast.launch [@kernels::@decode0]
// CHECK:      diecast.launch [@kernels::@gemm16_0] {{.*}}, %[[BIAS]] :
// CHECK-NOT:  diecast.launch
// CHECK:      llvm.func @gemm16_0
// CHECK:      llvm.mlir.constant(-0.000000e+00 : f32)
!x = tensor<4x32xf32>
!w = tensor<32x32xf32>
func.func @one_bias(%x: !x, %wq: !w {diecast.param = "q.weight"}, %bq: tensor<32xf32> {diecast.param = "q.bias"},
                    %wk: !w {diecast.param = "k.weight"}) -> (!x, !x) {
  %zero = arith.constant dense<0.0> : !x
  %rows = linalg.broadcast ins(%bq : tensor<32xf32>) outs(%zero : !x) dimensions = [0]
  %q = linalg.matmul ins(%x, %wq : !x, !w) outs(%zero : !x) -> !x
  %biased = arith.addf %q, %rows : !x
  %k = linalg.matmul ins(%x, %wk : !x, !w) outs(%zero : !x) -> !x
  return %biased, %k : !x, !x
}
