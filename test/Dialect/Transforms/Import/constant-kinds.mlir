// RUN: diecast-opt %s --split-input-file --diecast-import | FileCheck %s

// Tables and biases are parameters too, also beside named ones, and take no weight's number. What
// is added to each row apart is no bias.

// CHECK-LABEL: func.func @beside_named
// CHECK-SAME: {diecast.param = @const0,{{.*}}{diecast.param = @table0,{{.*}}{diecast.param = @bias0,
// CHECK-NOT: @bias1
// CHECK: arith.constant dense<{{\[\[}}9.0
// CHECK: diecast.use 0 embedding %arg3
// CHECK: diecast.use 1 weight %arg1
// CHECK: diecast.use 2 bias %arg4
// CHECK: diecast.use 3 weight %arg2
!t = tensor<2x2xf32>
#row = affine_map<(i, j) -> (i)>
#column = affine_map<(i, j) -> (j)>
#all = affine_map<(i, j) -> (i, j)>
func.func @beside_named(%ids: tensor<2xindex>, %named: !t {diecast.param = "fc.weight"}) -> !t {
  %table = arith.constant dense<[[1.0, 2.0], [3.0, 4.0]]> : !t
  %bias = arith.constant dense<[1.0, 2.0]> : tensor<2xf32>
  %w = arith.constant dense<[[5.0, 6.0], [7.0, 8.0]]> : !t
  %places = arith.constant dense<[[9.0, 6.0], [7.0, 8.0]]> : !t
  %e = tensor.empty() : !t
  %x = linalg.generic {indexing_maps = [#row, #all], iterator_types = ["parallel", "parallel"]}
      ins(%ids : tensor<2xindex>) outs(%e : !t) {
  ^bb0(%id: index, %out: f32):
    %j = linalg.index 1 : index
    %v = tensor.extract %table[%id, %j] : !t
    linalg.yield %v : f32
  } -> !t
  %0 = linalg.matmul ins(%x, %named : !t, !t) outs(%e : !t) -> !t
  %1 = linalg.generic {indexing_maps = [#all, #column, #all], iterator_types = ["parallel", "parallel"]}
      ins(%0, %bias : !t, tensor<2xf32>) outs(%e : !t) {
  ^bb0(%sum: f32, %b: f32, %out: f32):
    %biased = arith.addf %sum, %b : f32
    %v = math.tanh %biased : f32
    linalg.yield %v : f32
  } -> !t
  %2 = linalg.matmul ins(%1, %w : !t, !t) outs(%places : !t) -> !t
  return %2 : !t
}

// -----

// A front end that lists its modules has named all its parameters.

// CHECK-LABEL: func.func @exported
// CHECK-NOT: @const0
// CHECK: arith.constant dense<{{\[\[}}1.0
!t = tensor<2x2xf32>
module attributes {diecast.modules = {"." = ["Net"]}} {
  func.func @exported(%x: !t, %named: !t {diecast.param = "offset"}) -> !t {
    %w = arith.constant dense<[[1.0, 2.0], [3.0, 4.0]]> : !t
    %y = linalg.matmul {diecast.scope = "."} ins(%x, %w : !t, !t) outs(%named : !t) -> !t
    return %y : !t
  }
}

// -----

// A constant that multiplies positions is a buffer: one that gives angles, or that multiplies
// integers. It keeps its number. One that multiplies an activation is a weight, even for a sine.

// CHECK-LABEL: func.func @positions
// CHECK-SAME: {diecast.buffer = @const0,{{.*}}{diecast.buffer = @const1,{{.*}}{diecast.param = @const2,
!column = tensor<2x1xf32>
!row = tensor<1x2xf32>
!t = tensor<2x2xf32>
func.func @positions(%floats: !column, %integers: tensor<2x1xi64>) -> (!t, !t, !t) {
  %inv_freq = arith.constant dense<[[1.0, 0.3]]> : !row
  %slopes = arith.constant dense<[[0.5, 0.25]]> : !row
  %w = arith.constant dense<[[1.0, 2.0], [3.0, 4.0]]> : !t
  %e = tensor.empty() : !t
  %angles = linalg.matmul ins(%floats, %inv_freq : !column, !row) outs(%e : !t) -> !t
  %cos = math.cos %angles : !t
  %counts = arith.sitofp %integers : tensor<2x1xi64> to !column
  %alibi = linalg.matmul ins(%counts, %slopes : !column, !row) outs(%e : !t) -> !t
  %hidden = linalg.matmul ins(%alibi, %w : !t, !t) outs(%e : !t) -> !t
  %sin = math.sin %hidden : !t
  return %cos, %alibi, %sin : !t, !t, !t
}

// -----

// A table of cosines, whose rows only scale queries, is no embedding.

// CHECK-LABEL: func.func @cosines
// CHECK-NOT: @table0
// CHECK: arith.constant dense<{{\[\[}}1.0
!t = tensor<2x2xf32>
func.func @cosines(%x: !t, %w: !t {diecast.param = "q.weight"}, %at: tensor<2xindex>) -> !t {
  %table = arith.constant dense<[[1.0, 1.0], [0.54, 0.95]]> : !t
  %e = tensor.empty() : !t
  %cos = linalg.generic {indexing_maps = [affine_map<(i, j) -> (i)>, affine_map<(i, j) -> (i, j)>],
                         iterator_types = ["parallel", "parallel"]} ins(%at : tensor<2xindex>) outs(%e : !t) {
  ^bb0(%position: index, %out: f32):
    %j = linalg.index 1 : index
    %v = tensor.extract %table[%position, %j] : !t
    linalg.yield %v : f32
  } -> !t
  %q = linalg.matmul ins(%x, %w : !t, !t) outs(%e : !t) -> !t
  %rotated = arith.mulf %q, %cos : !t
  return %rotated : !t
}
