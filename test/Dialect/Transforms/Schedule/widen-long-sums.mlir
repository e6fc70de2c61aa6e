// RUN: diecast-opt %s --split-input-file --diecast-convert-to-generics --diecast-widen-long-sums | FileCheck %s

// A sum of unknown length starts from a fill in fp64, and is rounded once.

// CHECK-LABEL: @dynamic
// CHECK: linalg.fill ins(%{{.*}} : f64)
// CHECK: arith.addf {{.*}} : f64
// CHECK: linalg.generic
// CHECK: arith.truncf {{.*}} : f64 to f32
func.func @dynamic(%x: tensor<?xf32>, %e: tensor<f32>) -> tensor<f32> attributes {diecast.stage = "diecast-insert-guards"} {
  %zero = arith.constant 0.0 : f32
  %z = linalg.fill ins(%zero : f32) outs(%e : tensor<f32>) -> tensor<f32>
  %s = linalg.reduce { arith.addf } ins(%x : tensor<?xf32>) outs(%z : tensor<f32>) dimensions = [0]
  return %s : tensor<f32>
}

// -----

// A contraction may be four times as long.

// CHECK-LABEL: @contractions
// CHECK: arith.addf {{.*}} : f32
// CHECK: arith.addf {{.*}} : f64
!short = tensor<16384xf32>
!long = tensor<16385xf32>
func.func @contractions(%x: !short, %y: !long, %start: tensor<f32>) -> (tensor<f32>, tensor<f32>)
    attributes {diecast.stage = "diecast-insert-guards"} {
  %a = linalg.dot ins(%x, %x : !short, !short) outs(%start : tensor<f32>) -> tensor<f32>
  %b = linalg.dot ins(%y, %y : !long, !long) outs(%start : tensor<f32>) -> tensor<f32>
  return %a, %b : tensor<f32>, tensor<f32>
}

// -----

// A long sum may start from a tensor, and pass over some terms.

// CHECK-LABEL: @chosen
// CHECK: arith.extf {{.*}} : f32 to f64
// CHECK: arith.addf {{.*}} : f64
// CHECK-NEXT: arith.select {{.*}} : f64
func.func @chosen(%x: tensor<4097xf32>, %keep: tensor<4097xi1>, %start: tensor<f32>) -> tensor<f32>
    attributes {diecast.stage = "diecast-insert-guards"} {
  %s = linalg.generic {indexing_maps = [affine_map<(i) -> (i)>, affine_map<(i) -> (i)>, affine_map<(i) -> ()>],
                       iterator_types = ["reduction"]}
      ins(%x, %keep : tensor<4097xf32>, tensor<4097xi1>) outs(%start : tensor<f32>) {
  ^bb0(%term: f32, %counts: i1, %sum: f32):
    %more = arith.addf %sum, %term : f32
    %next = arith.select %counts, %more, %sum : f32
    linalg.yield %next : f32
  } -> tensor<f32>
  return %s : tensor<f32>
}

// -----

// A short sum, a maximum, and a recurrence that reads its own sum stay as they are.

// CHECK-LABEL: @declined
// CHECK-NOT: f64
func.func @declined(%short: tensor<4096xf32>, %x: tensor<?xf32>, %start: tensor<f32>)
    -> (tensor<f32>, tensor<f32>, tensor<f32>) attributes {diecast.stage = "diecast-insert-guards"} {
  %s = linalg.reduce { arith.addf } ins(%short : tensor<4096xf32>) outs(%start : tensor<f32>) dimensions = [0]
  %m = linalg.reduce { arith.maximumf } ins(%x : tensor<?xf32>) outs(%start : tensor<f32>) dimensions = [0]
  %r = linalg.reduce ins(%x : tensor<?xf32>) outs(%start : tensor<f32>) dimensions = [0] (%rate: f32, %sum: f32) {
    %interest = arith.mulf %sum, %rate : f32
    %next = arith.addf %sum, %interest : f32
    linalg.yield %next : f32
  }
  return %s, %m, %r : tensor<f32>, tensor<f32>, tensor<f32>
}
