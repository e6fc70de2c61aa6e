// RUN: diecast-opt %s --linalg-generalize-named-ops --diecast-outline | FileCheck %s

#ready = "diecast-simplify"
!t = tensor<4x4xf32>
!shard = !diecast.stored<4x4, fp32, shard>

// A tied weight's other gradient is added to the product, where that lies.

// CHECK-LABEL: @tied
// CHECK: %[[P:.*]] = diecast.matmul
// CHECK-NEXT: diecast.dispatch @{{.*}}(%arg1 : tensor<4x4xf32>) into(%[[P]])
func.func @tied(%x: !t, %other: !t) -> !shard attributes {diecast.stage = #ready} {
  %p = diecast.matmul %x, %x axis 0 into %x : !t, !t -> !t
  %sum = linalg.add ins(%other, %p : !t, !t) outs(%x : !t) -> !t
  %token = diecast.reduce_start "g" ["w"] %sum : !t
  %d = diecast.reduce_wait %token : !shard
  return %d : !shard
}

// Not if the product has another reader, the op reads its own destination, or the sum is no gradient.

// CHECK-LABEL: @declined
// CHECK-COUNT-3: diecast.dispatch @{{.*}}(%{{.*}}, %{{.*}} : tensor<4x4xf32>, tensor<4x4xf32>) into(
func.func @declined(%x: !t, %other: !t) -> (!t, !t, !shard, !shard) attributes {diecast.stage = #ready} {
  %p = diecast.matmul %x, %x axis 0 into %x : !t, !t -> !t
  %a = linalg.add ins(%other, %p : !t, !t) outs(%x : !t) -> !t
  %q = diecast.matmul %x, %x axis 1 into %x : !t, !t -> !t
  %b = linalg.generic {indexing_maps = [affine_map<(i, j) -> (i, j)>, affine_map<(i, j) -> (i, j)>],
                       iterator_types = ["parallel", "parallel"]} ins(%q : !t) outs(%other : !t) {
  ^bb0(%in: f32, %out: f32):
    %sum = arith.addf %in, %out : f32
    linalg.yield %sum : f32
  } -> !t
  %r = diecast.matmul %x, %other axis 1 into %x : !t, !t -> !t
  %c = linalg.add ins(%other, %r : !t, !t) outs(%x : !t) -> !t
  %token = diecast.reduce_start "g" ["v", "w"] %a, %b : !t, !t
  %d:2 = diecast.reduce_wait %token : !shard, !shard
  return %p, %c, %d#0, %d#1 : !t, !t, !shard, !shard
}
