// The pattern of diecast-fuse-elementwise for inputs whose elements are all the same.

// RUN: diecast-opt %s --diecast-fuse-elementwise | FileCheck %s

#ready = "diecast-simplify"
#each = affine_map<(i) -> (i)>
!t = tensor<2xf32>

// A fill, a splat and a scalar become values of the body. Any other constant stays an input.

// CHECK-LABEL: @inputs
// CHECK-DAG: %[[TWO:.*]] = arith.constant 2.0{{.*}} : f32
// CHECK-DAG: %[[THREE:.*]] = arith.constant 3.0{{.*}} : f32
// CHECK-DAG: %[[TABLE:.*]] = arith.constant dense<[
// CHECK: linalg.generic {{.*}} ins(%[[TABLE]] : tensor<2xf32>)
// CHECK: %[[A:.*]] = arith.subf %arg0, %[[TWO]]
// CHECK: arith.divf %[[A]], %[[THREE]]
func.func @inputs(%v: f32, %e: !t) -> !t attributes {diecast.stage = #ready} {
  %fill = linalg.fill ins(%v : f32) outs(%e : !t) -> !t
  %splat = arith.constant dense<2.0> : !t
  %scalar = arith.constant 3.0 : f32
  %table = arith.constant dense<[4.0, 5.0]> : !t
  %r = linalg.generic {indexing_maps = [#each, #each, affine_map<(i) -> ()>, #each, #each], iterator_types = ["parallel"]}
      ins(%fill, %splat, %scalar, %table : !t, !t, f32, !t) outs(%e : !t) {
  ^bb0(%a: f32, %b: f32, %c: f32, %d: f32, %out: f32):
    %0 = arith.subf %a, %b : f32
    %1 = arith.divf %0, %c : f32
    %2 = arith.mulf %1, %d : f32
    linalg.yield %2 : f32
  } -> !t
  return %r : !t
}

// An op that writes every other element keeps its destination, and the input that gives its loop an extent.

// CHECK-LABEL: @partial_write
// CHECK: linalg.generic {{.*}} ins(%{{.*}} : tensor<2xf32>) outs(%arg0 :
// CHECK: linalg.yield %cst
func.func @partial_write(%y: tensor<4xf32>) -> tensor<4xf32> attributes {diecast.stage = #ready} {
  %splat = arith.constant dense<2.0> : !t
  %r = linalg.generic {indexing_maps = [#each, affine_map<(i) -> (2 * i)>], iterator_types = ["parallel"]}
      ins(%splat : !t) outs(%y : tensor<4xf32>) {
  ^bb0(%in: f32, %out: f32):
    linalg.yield %in : f32
  } -> tensor<4xf32>
  return %r : tensor<4xf32>
}
