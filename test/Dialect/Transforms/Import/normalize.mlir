// RUN: diecast-opt %s --split-input-file --diecast-import | FileCheck %s

// A reshape becomes a collapse and an expansion, which analyses can follow.

// CHECK-LABEL: func.func @reshapes
// CHECK: tensor.collapse_shape %arg0 {{.*}} into tensor<?xf32>
// CHECK: tensor.expand_shape {{.*}} output_shape [%{{.*}}, 2] {{.*}} into tensor<?x2xf32>
// CHECK: tensor.expand_shape %arg1 [] output_shape [1] : tensor<f32> into tensor<1xf32>
// CHECK: tensor.collapse_shape %arg2 [] : tensor<1xf32> into tensor<f32>
// CHECK-NOT: tensor.reshape
func.func @reshapes(%x: tensor<?x4xf32>, %scalar: tensor<f32>, %one: tensor<1xf32>, %shape: tensor<2xi64>,
                    %unit: tensor<1xi64>, %none: tensor<0xi64>) -> (tensor<?x2xf32>, tensor<1xf32>, tensor<f32>) {
  %0 = tensor.reshape %x(%shape) : (tensor<?x4xf32>, tensor<2xi64>) -> tensor<?x2xf32>
  %1 = tensor.reshape %scalar(%unit) : (tensor<f32>, tensor<1xi64>) -> tensor<1xf32>
  %2 = tensor.reshape %one(%none) : (tensor<1xf32>, tensor<0xi64>) -> tensor<f32>
  return %0, %1, %2 : tensor<?x2xf32>, tensor<1xf32>, tensor<f32>
}

// -----

// A parameter that only lends its shape to a destination is not used.

// CHECK-LABEL: func.func @destination
// CHECK-NOT: diecast.use
// CHECK: %[[E:.*]] = tensor.empty
// CHECK-NEXT: linalg.exp {{.*}} outs(%[[E]] :
func.func @destination(%x: tensor<2xf32>, %w: tensor<2xf32> {diecast.param = "w"}) -> tensor<2xf32> {
  %y = linalg.exp ins(%x : tensor<2xf32>) outs(%w : tensor<2xf32>) -> tensor<2xf32>
  return %y : tensor<2xf32>
}

// -----

// A map that reads its destination keeps it.

// CHECK-LABEL: func @reading_map
// CHECK: linalg.generic {{.*}} ins(%arg0 : tensor<2xf32>) outs(%arg1 : tensor<2xf32>)
func.func @reading_map(%x: tensor<2xf32>, %y: tensor<2xf32>) -> tensor<2xf32> {
  %sum = linalg.map ins(%x : tensor<2xf32>) outs(%y : tensor<2xf32>) (%a: f32, %b: f32) {
    %c = arith.addf %a, %b : f32
    linalg.yield %c : f32
  }
  return %sum : tensor<2xf32>
}

// -----

// A contraction sums from zero in fp32. What it started from is added after it,
// and then the sum is narrowed once.

// CHECK-LABEL: func.func @narrow_sum
// CHECK: %[[FILL:.*]] = linalg.fill {{.*}} -> tensor<2x2xf32>
// CHECK-NEXT: %[[ZERO:.*]] = diecast.mark %[[FILL]]
// CHECK: linalg.matmul ins(%arg0, %arg0 : {{.*}}) outs(%[[ZERO]] : tensor<2x2xf32>)
// CHECK: ins(%arg1 : tensor<2x2xbf16>)
// CHECK: arith.extf
// CHECK: arith.addf {{.*}} : f32
// CHECK: arith.truncf {{.*}} : f32 to bf16
!t = tensor<2x2xbf16>
func.func @narrow_sum(%x: !t, %start: !t) -> !t {
  %y = linalg.matmul ins(%x, %x : !t, !t) outs(%start : !t) -> !t
  return %y : !t
}

// -----

// A matmul that narrows an operand as it reads it is a cast and a contraction.

// CHECK-LABEL: func.func @narrowed_operand
// CHECK: diecast.use 0 weight %arg1 compute bf16 output bf16
// CHECK: arith.truncf
// CHECK: iterator_types = ["parallel", "parallel", "reduction"]} ins({{.*}} : tensor<2x2xbf16>, tensor<2x2xbf16>)
!t = tensor<2x2xbf16>
func.func @narrowed_operand(%x: !t, %w: tensor<2x2xf32> {diecast.param = "w"}) -> !t {
  %z = arith.constant dense<0.0> : !t
  %y = linalg.matmul ins(%x, %w : !t, tensor<2x2xf32>) outs(%z : !t) -> !t
  return %y : !t
}

// -----

// A bias that an activation's generic begins by adding gets an op of its own.

// CHECK-LABEL: func.func @bias_in_activation
// CHECK: %[[BIAS:.*]] = diecast.use 1 bias %arg2
// CHECK: linalg.generic {{.*}}, %[[BIAS]] :
// CHECK: arith.extf
// CHECK-NEXT: arith.addf
// CHECK-NEXT: linalg.yield
// CHECK-NOT: diecast.use
// CHECK: math.tanh %in :
!t = tensor<2x2xf32>
#each = affine_map<(i, j) -> (i, j)>
func.func @bias_in_activation(%x: !t, %w: !t {diecast.param = "w"}, %b: tensor<2xbf16> {diecast.param = "b"}) -> !t {
  %z = arith.constant dense<0.0> : !t
  %y = linalg.matmul ins(%x, %w : !t, !t) outs(%z : !t) -> !t
  %r = linalg.generic {indexing_maps = [#each, affine_map<(i, j) -> (j)>, #each], iterator_types = ["parallel", "parallel"]}
      ins(%y, %b : !t, tensor<2xbf16>) outs(%z : !t) {
  ^bb0(%sum: f32, %bias: bf16, %out: f32):
    %wide = arith.extf %bias : bf16 to f32
    %biased = arith.addf %wide, %sum : f32
    %t = math.tanh %biased : f32
    linalg.yield %t : f32
  } -> !t
  return %r : !t
}

// -----

// A residual, or a constant, stays where it is added.

// CHECK-LABEL: func.func @no_bias
// CHECK: arith.addf
// CHECK-NEXT: math.tanh
// CHECK: arith.addf
// CHECK-NEXT: math.exp
!t = tensor<2x2xf32>
func.func @no_bias(%x: !t, %w: !t {diecast.param = "w"}) -> !t {
  %z = arith.constant dense<0.0> : !t
  %one = arith.constant 1.0 : f32
  %0 = linalg.matmul ins(%x, %w : !t, !t) outs(%z : !t) -> !t
  %1 = linalg.generic {indexing_maps = [affine_map<(i, j) -> (i, j)>, affine_map<(i, j) -> (i, j)>, affine_map<(i, j) -> (i, j)>],
                       iterator_types = ["parallel", "parallel"]} ins(%0, %x : !t, !t) outs(%z : !t) {
  ^bb0(%sum: f32, %residual: f32, %out: f32):
    %a = arith.addf %sum, %residual : f32
    %t = math.tanh %a : f32
    linalg.yield %t : f32
  } -> !t
  %2 = linalg.matmul ins(%1, %w : !t, !t) outs(%z : !t) -> !t
  %3 = linalg.generic {indexing_maps = [affine_map<(i, j) -> (i, j)>, affine_map<(i, j) -> (i, j)>],
                       iterator_types = ["parallel", "parallel"]} ins(%2 : !t) outs(%z : !t) {
  ^bb0(%sum: f32, %out: f32):
    %a = arith.addf %sum, %one : f32
    %t = math.exp %a : f32
    linalg.yield %t : f32
  } -> !t
  return %3 : !t
}
