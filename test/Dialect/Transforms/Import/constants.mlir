// RUN: diecast-opt %s --split-input-file --diecast-import | FileCheck %s

// Constants that are weights, directly or through views, become parameters in
// the order of their first use. Any other stays a constant.

// CHECK: diecast.param @const0 : tensor<2x2xf32> channels [0]
// CHECK: diecast.param @const1 : tensor<2x2xf32> channels [1]
// CHECK-LABEL: func.func @lifted
// CHECK-SAME: {diecast.param = @const0, diecast.value = dense_resource<first>
// CHECK-SAME: {diecast.param = @const1, diecast.value = dense<2.0{{.*}}>}) ->
// CHECK: arith.constant dense<3.0
// CHECK: diecast.use 0 weight %arg1
// CHECK: diecast.use 1 weight %arg2
// CHECK: diecast.use 2 weight %arg2
!t = tensor<2x2xf32>
func.func @lifted(%x: !t) -> !t {
  %second = arith.constant dense<2.0> : !t
  %first = arith.constant dense_resource<first> : !t
  %offset = arith.constant dense<3.0> : !t
  %e = tensor.empty() : !t
  %flipped = linalg.transpose ins(%first : !t) outs(%e : !t) permutation = [1, 0]
  %0 = linalg.matmul ins(%x, %flipped : !t, !t) outs(%offset : !t) -> !t
  %1 = linalg.matmul ins(%0, %second : !t, !t) outs(%e : !t) -> !t
  %2 = linalg.matmul ins(%1, %second : !t, !t) outs(%e : !t) -> !t
  return %2 : !t
}
{-# dialect_resources: {builtin: {first: "0x040000000000803F000000400000404000008040"}} #-}

// -----

// A front end that names a parameter has named all that it wants a policy to reach.

// CHECK-LABEL: func.func @named
// CHECK-SAME: {diecast.buffer = @mask}) ->
// CHECK: %[[W:.*]] = arith.constant dense<2.0
// CHECK: linalg.matmul ins(%arg0, %[[W]] :
!t = tensor<2x2xf32>
func.func @named(%x: !t, %m: !t {diecast.buffer = "mask"}) -> !t {
  %w = arith.constant dense<2.0> : !t
  %y = linalg.matmul ins(%x, %w : !t, !t) outs(%m : !t) -> !t
  return %y : !t
}

// -----

// Nor is a constant lifted whose values are left out, cut short or sparse.

// CHECK-LABEL: func.func @without_values(%arg0: tensor<2x2xf32>) ->
// CHECK-COUNT-3: arith.constant {{dense_resource|sparse}}
!t = tensor<2x2xf32>
func.func @without_values(%x: !t) -> !t {
  %elided = arith.constant dense_resource<__elided__> : !t
  %short = arith.constant dense_resource<short> : !t
  %sparse = arith.constant sparse<[[0, 0]], [1.0]> : !t
  %0 = linalg.matmul ins(%x, %elided : !t, !t) outs(%x : !t) -> !t
  %1 = linalg.matmul ins(%0, %short : !t, !t) outs(%x : !t) -> !t
  %2 = linalg.matmul ins(%1, %sparse : !t, !t) outs(%x : !t) -> !t
  return %2 : !t
}
{-# dialect_resources: {builtin: {short: "0x040000000000803F"}} #-}
