// RUN: diecast-opt %s --split-input-file --diecast-import | FileCheck %s

// Each trip reads one layer of the stack, which has a channel for each layer and feature. The copies
// stay in the loop's module.

// CHECK: diecast.param @w : tensor<2x4x4xf32> channels [0, 2]
// CHECK-LABEL: func.func @layers
// CHECK-NOT: scf.for
// CHECK: %[[FIRST:.*]] = diecast.use 0 weight
// CHECK-NEXT: tensor.extract_slice %[[FIRST]][0, 0, 0]
// CHECK: linalg.matmul
// CHECK-NEXT: diecast.mark {{.*}}"blocks"
// CHECK: %[[SECOND:.*]] = diecast.use 1 weight
// CHECK-NEXT: tensor.extract_slice %[[SECOND]][1, 0, 0]
// CHECK-NOT: diecast.use
!t = tensor<4x4xf32>
func.func @layers(%x: !t, %w: tensor<2x4x4xf32> {diecast.param = "w"}) -> !t {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  %z = arith.constant dense<0.0> : !t
  %y = scf.for %i = %c0 to %c2 step %c1 iter_args(%h = %x) -> !t {
    %layer = tensor.extract_slice %w[%i, 0, 0] [1, 4, 4] [1, 1, 1] : tensor<2x4x4xf32> to !t
    %next = linalg.matmul ins(%h, %layer : !t, !t) outs(%z : !t) -> !t
    scf.yield %next : !t
  } {diecast.scope = "blocks"}
  return %y : !t
}

// -----

// JAX counts in a tensor, and clamps each offset. This loop counts down from 2, past the stack's
// end, and passes the stack from trip to trip.

// CHECK-LABEL: func.func @tensor_counter
// CHECK-NOT: scf.while
// CHECK-NOT: i32
// CHECK-COUNT-2: tensor.extract_slice %{{.*}}[1, 0]
// CHECK: tensor.extract_slice %{{.*}}[0, 0]
// CHECK-NOT: diecast.use
!t = tensor<4xf32>
!w = tensor<2x4xf32>
!n = tensor<i32>
func.func @tensor_counter(%x: !t, %w: !w {diecast.param = "w"}) -> !t {
  %c1 = arith.constant 1 : index
  %zero = arith.constant dense<0> : !n
  %one = arith.constant 1 : i32
  %two = arith.constant 2 : i32
  %e = tensor.empty() : !n
  %start = linalg.fill ins(%two : i32) outs(%e : !n) -> !n
  %y:3 = scf.while (%n = %start, %h = %x, %s = %w) : (!n, !t, !w) -> (!n, !t, !w) {
    %goes = arith.cmpi sge, %n, %zero : !n
    %on = tensor.extract %goes[] : tensor<i1>
    scf.condition(%on) %n, %h, %s : !n, !t, !w
  } do {
  ^bb0(%n: !n, %h: !t, %s: !w):
    %count = tensor.extract %n[] : !n
    %i = arith.index_cast %count : i32 to index
    %clamped = arith.minsi %i, %c1 : index
    %layer = tensor.extract_slice %s[%clamped, 0] [1, 4] [1, 1] : !w to !t
    %next = arith.mulf %h, %layer : !t
    %fewer = arith.subi %count, %one : i32
    %left = tensor.from_elements %fewer : !n
    scf.yield %left, %next, %s : !n, !t, !w
  }
  return %y#1 : !t
}

// -----

// A scan over `arange` reads its trip from a tensor, and may branch on it.

// CHECK-LABEL: func.func @over_a_range
// CHECK-NOT: scf.
// CHECK: arith.negf
// CHECK-NOT: scf.
// CHECK: tensor.extract_slice %{{.*}}[1, 0]
// CHECK-NOT: scf.
!t = tensor<4xf32>
func.func @over_a_range(%x: !t, %w: tensor<2x4xf32> {diecast.param = "w"}) -> !t {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %layers = tensor.dim %w, %c0 : tensor<2x4xf32>
  %e = tensor.empty() : tensor<2xindex>
  %range = linalg.map outs(%e : tensor<2xindex>) (%out: index) {
    %position = linalg.index 0 : index
    linalg.yield %position : index
  }
  %y = scf.for %i = %c0 to %layers step %c1 iter_args(%h = %x) -> !t {
    %part = tensor.extract_slice %range[%i] [1] [1] : tensor<2xindex> to tensor<1xindex>
    %own = tensor.collapse_shape %part [] : tensor<1xindex> into tensor<index>
    %n = tensor.extract %own[] : tensor<index>
    %isFirst = arith.cmpi eq, %n, %c0 : index
    %next = scf.if %isFirst -> !t {
      %negated = arith.negf %h : !t
      scf.yield %negated : !t
    } else {
      %layer = tensor.extract_slice %w[%n, 0] [1, 4] [1, 1] : tensor<2x4xf32> to !t
      %product = arith.mulf %h, %layer : !t
      scf.yield %product : !t
    }
    scf.yield %next : !t
  }
  return %y : !t
}

// -----

// A stack that a loop updates layer by layer is read as it was, and written once.

// CHECK-LABEL: func.func @updates_a_stack
// CHECK: tensor.extract_slice %arg0[0, 0]
// CHECK: tensor.extract_slice %arg0[1, 0]
// CHECK-NOT: tensor.insert_slice
// CHECK: tensor.concat dim(0)
!t = tensor<4xf32>
!s = tensor<2x4xf32>
func.func @updates_a_stack(%cache: !s, %w: !s {diecast.param = "w"}) -> !s {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  %y = scf.for %i = %c0 to %c2 step %c1 iter_args(%s = %cache) -> !s {
    %old = tensor.extract_slice %s[%i, 0] [1, 4] [1, 1] : !s to !t
    %layer = tensor.extract_slice %w[%i, 0] [1, 4] [1, 1] : !s to !t
    %new = arith.mulf %old, %layer : !t
    %next = tensor.insert_slice %new into %s[%i, 0] [1, 4] [1, 1] : !t into !s
    scf.yield %next : !s
  }
  return %y : !s
}

// -----

// A constant stack becomes one parameter. A slice past its end stays for the run to refuse.

// CHECK: diecast.param @const0 : tensor<1x2x2xf32>
// CHECK-LABEL: func.func @past_the_end
// CHECK: tensor.extract_slice %{{.*}}[0, 0, 0]
// CHECK: tensor.extract_slice %{{.*}}[%c1{{.*}}, 0, 0]
!t = tensor<2x2xf32>
func.func @past_the_end(%x: !t) -> !t {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  %z = arith.constant dense<0.0> : !t
  %w = arith.constant dense<[[[1.0, 2.0], [3.0, 4.0]]]> : tensor<1x2x2xf32>
  %y = scf.for %i = %c0 to %c2 step %c1 iter_args(%h = %x) -> !t {
    %layer = tensor.extract_slice %w[%i, 0, 0] [1, 2, 2] [1, 1, 1] : tensor<1x2x2xf32> to !t
    %next = linalg.matmul ins(%h, %layer : !t, !t) outs(%z : !t) -> !t
    scf.yield %next : !t
  }
  return %y : !t
}

// -----

// A long loop over time stays, and the layers inside it are unrolled. The stack that it passes on is
// a weight all the same.

// CHECK-LABEL: func.func @time_and_layers
// CHECK-NOT: diecast.use {{[0-9]+}} other
// CHECK-COUNT-2: diecast.use {{[0-9]+}} weight
// CHECK-NOT: diecast.use
// CHECK: scf.for
// CHECK-NOT: scf.for
// CHECK-COUNT-2: linalg.matmul
!t = tensor<4x4xf32>
!w = tensor<2x4x4xf32>
func.func @time_and_layers(%x: !t, %w: !w {diecast.param = "w"}) -> !t {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  %many = arith.constant 10000 : index
  %z = arith.constant dense<0.0> : !t
  %y:2 = scf.for %time = %c0 to %many step %c1 iter_args(%g = %x, %outer = %w) -> (!t, !w) {
    %last:2 = scf.for %i = %c0 to %c2 step %c1 iter_args(%h = %g, %s = %outer) -> (!t, !w) {
      %layer = tensor.extract_slice %s[%i, 0, 0] [1, 4, 4] [1, 1, 1] : !w to !t
      %next = linalg.matmul ins(%h, %layer : !t, !t) outs(%z : !t) -> !t
      scf.yield %next, %s : !t, !w
    }
    scf.yield %last#0, %last#1 : !t, !w
  }
  return %y#0 : !t
}

// -----

// These stay: a loop with no weight, one that only adds a parameter, one whose trips the data decide,
// one that never ends, and one in which the data decide a size.

// CHECK-LABEL: func.func @kept
// CHECK-COUNT-3: scf.for
// CHECK: scf.while
// CHECK: scf.for
!t = tensor<4x4xf32>
func.func @kept(%x: !t, %data: tensor<i64>, %w: !t {diecast.param = "w"}) -> !t {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  %true = arith.constant true
  %z = arith.constant dense<0.0> : !t
  %word = tensor.extract %data[] : tensor<i64>
  %n = arith.index_cast %word : i64 to index
  %a = scf.for %i = %c0 to %c2 step %c1 iter_args(%h = %x) -> !t {
    %next = linalg.matmul ins(%h, %h : !t, !t) outs(%z : !t) -> !t
    scf.yield %next : !t
  }
  %b = scf.for %i = %c0 to %c2 step %c1 iter_args(%h = %a) -> !t {
    %next = arith.addf %h, %w : !t
    scf.yield %next : !t
  }
  %c = scf.for %i = %c0 to %n step %c1 iter_args(%h = %b) -> !t {
    %next = linalg.matmul ins(%h, %w : !t, !t) outs(%z : !t) -> !t
    scf.yield %next : !t
  }
  %d = scf.while (%h = %c) : (!t) -> !t {
    scf.condition(%true) %h : !t
  } do {
  ^bb0(%h: !t):
    %next = linalg.matmul ins(%h, %w : !t, !t) outs(%z : !t) -> !t
    scf.yield %next : !t
  }
  %e = scf.for %i = %c0 to %c2 step %c1 iter_args(%h = %d) -> !t {
    %all = linalg.matmul ins(%h, %w : !t, !t) outs(%z : !t) -> !t
    %some = tensor.extract_slice %all[0, 0] [%n, 4] [1, 1] : !t to tensor<?x4xf32>
    %next = tensor.insert_slice %some into %h[0, 0] [%n, 4] [1, 1] : tensor<?x4xf32> into !t
    scf.yield %next : !t
  }
  return %e : !t
}
