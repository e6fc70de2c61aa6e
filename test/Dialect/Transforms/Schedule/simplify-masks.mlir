// RUN: diecast-opt %s --split-input-file --linalg-generalize-named-ops --diecast-simplify-masks | FileCheck %s

// Queries are the last positions, and see the 4 keys up to their own.

// CHECK-LABEL: @cached
// CHECK: %[[KEYS:.*]] = tensor.dim %arg1
// CHECK: %[[PAST:.*]] = arith.addi %[[KEYS]], %c-4
// CHECK: %[[ABOVE:.*]] = arith.maxsi %[[PAST]], %c-4
// CHECK: %[[SHIFT:.*]] = arith.minsi %[[ABOVE]], %[[KEYS]]
// CHECK-NOT: linalg.generic
// CHECK: diecast.attention %arg0, %arg1, %arg1 layouts {{.*}} causal shift(%[[SHIFT]]) window(%
!q = tensor<4x16xf32>
!k = tensor<?x16xf32>
!mask = tensor<4x?xi1>
func.func @cached(%q: !q, %k: !k) -> !q attributes {diecast.stage = "diecast-simplify"} {
  %c0 = arith.constant 0 : index
  %c4 = arith.constant 4 : index
  %keys = tensor.dim %k, %c0 : !k
  %e = tensor.empty(%keys) : !mask
  %mask = linalg.map outs(%e : !mask) (%out: i1) {
    %i = linalg.index 0 : index
    %j = linalg.index 1 : index
    %past = arith.subi %keys, %c4 : index
    %own = arith.addi %i, %past : index
    %old = arith.subi %own, %c4 : index
    %a = arith.cmpi sle, %j, %own : index
    %b = arith.cmpi sgt, %j, %old : index
    %seen = arith.andi %a, %b : i1
    linalg.yield %seen : i1
  }
  %y = diecast.attention %q, %k, %k mask(%mask : !mask) layouts ["qd", "kd", "ke", "qe", "qk"]
      scale 1.0 compute f32 scores f32 into %q : !q, !k, !k -> !q
  return %y : !q
}

// -----

// A window on both sides.

// CHECK-LABEL: @both_sides
// CHECK-NOT: linalg.generic
// CHECK: causal shift(%c3) window(%c7)
!q = tensor<4x16xf32>
!k = tensor<?x16xf32>
!mask = tensor<4x?xi1>
func.func @both_sides(%q: !q, %k: !k) -> !q attributes {diecast.stage = "diecast-simplify"} {
  %c0 = arith.constant 0 : index
  %c4 = arith.constant 4 : index
  %keys = tensor.dim %k, %c0 : !k
  %e = tensor.empty(%keys) : !mask
  %mask = linalg.map outs(%e : !mask) (%out: i1) {
    %i = linalg.index 0 : index
    %j = linalg.index 1 : index
    %d = arith.subi %i, %j : index
    %n = arith.index_cast %d : index to i64
    %far = math.absi %n : i64
    %limit = arith.constant 4 : i64
    %seen = arith.cmpi slt, %far, %limit : i64
    linalg.yield %seen : i1
  }
  %y = diecast.attention %q, %k, %k mask(%mask : !mask) layouts ["qd", "kd", "ke", "qe", "qk"]
      scale 1.0 compute f32 scores f32 into %q : !q, !k, !k -> !q
  return %y : !q
}

// -----

// Adding -inf hides a key too. The op's own bound still holds.

// CHECK-LABEL: @added
// CHECK-NOT: linalg.generic
// CHECK: scores f32 causal into
!q = tensor<4x16xf32>
!k = tensor<?x16xf32>
!mask = tensor<4x?xf32>
func.func @added(%q: !q, %k: !k) -> !q attributes {diecast.stage = "diecast-simplify"} {
  %c0 = arith.constant 0 : index
  %c4 = arith.constant 4 : index
  %keys = tensor.dim %k, %c0 : !k
  %e = tensor.empty(%keys) : !mask
  %mask = linalg.map outs(%e : !mask) (%out: f32) {
    %i = linalg.index 0 : index
    %j = linalg.index 1 : index
    %last = arith.addi %i, %c4 : index
    %hidden = arith.cmpi sgt, %j, %last : index
    %zero = arith.constant 0.0 : f32
    %none = arith.constant 0xFF800000 : f32
    %bias = arith.select %hidden, %none, %zero : f32
    linalg.yield %bias : f32
  }
  %y = diecast.attention %q, %k, %k mask(%mask : !mask) layouts ["qd", "kd", "ke", "qe", "qk"]
      scale 1.0 compute f32 scores f32 causal into %q : !q, !k, !k -> !q
  return %y : !q
}

// -----

// Any other condition keeps only the axes on which it depends.

// CHECK-LABEL: @rest
// CHECK: %[[REST:.*]] = linalg.generic
// CHECK: linalg.index 0
// CHECK: arith.cmpi ne
// CHECK: mask(%[[REST]] : tensor<?xi1>) layouts ["qd", "kd", "ke", "qe", "k"] {{.*}} causal into
!q = tensor<4x16xf32>
!k = tensor<?x16xf32>
!mask = tensor<4x?xi1>
func.func @rest(%q: !q, %k: !k) -> !q attributes {diecast.stage = "diecast-simplify"} {
  %c0 = arith.constant 0 : index
  %c4 = arith.constant 4 : index
  %keys = tensor.dim %k, %c0 : !k
  %e = tensor.empty(%keys) : !mask
  %mask = linalg.map outs(%e : !mask) (%out: i1) {
    %i = linalg.index 0 : index
    %j = linalg.index 1 : index
    %a = arith.cmpi sle, %j, %i : index
    %b = arith.cmpi ne, %j, %c4 : index
    %seen = arith.andi %a, %b : i1
    linalg.yield %seen : i1
  }
  %y = diecast.attention %q, %k, %k mask(%mask : !mask) layouts ["qd", "kd", "ke", "qe", "qk"]
      scale 1.0 compute f32 scores f32 into %q : !q, !k, !k -> !q
  return %y : !q
}

// -----

// A finite bias leaves a query that sees no key with the mean of the values, so it stays.

// CHECK-LABEL: @finite
// CHECK: mask(%{{.*}} : tensor<4x?xf32>) {{.*}} scores f32 into
!q = tensor<4x16xf32>
!k = tensor<?x16xf32>
!mask = tensor<4x?xf32>
func.func @finite(%q: !q, %k: !k) -> !q attributes {diecast.stage = "diecast-simplify"} {
  %c0 = arith.constant 0 : index
  %c4 = arith.constant 4 : index
  %keys = tensor.dim %k, %c0 : !k
  %e = tensor.empty(%keys) : !mask
  %mask = linalg.map outs(%e : !mask) (%out: f32) {
    %i = linalg.index 0 : index
    %j = linalg.index 1 : index
    %hidden = arith.cmpi sgt, %j, %i : index
    %zero = arith.constant 0.0 : f32
    %low = arith.constant -1.0e30 : f32
    %bias = arith.select %hidden, %low, %zero : f32
    linalg.yield %bias : f32
  }
  %y = diecast.attention %q, %k, %k mask(%mask : !mask) layouts ["qd", "kd", "ke", "qe", "qk"]
      scale 1.0 compute f32 scores f32 into %q : !q, !k, !k -> !q
  return %y : !q
}

// -----

// The union of a band and a prefix is no band, and nor is a steeper diagonal.

// CHECK-LABEL: @no_band
// CHECK: mask(%{{.*}} : tensor<4x?xi1>) {{.*}} scores f32 into
!q = tensor<4x16xf32>
!k = tensor<?x16xf32>
!mask = tensor<4x?xi1>
func.func @no_band(%q: !q, %k: !k) -> !q attributes {diecast.stage = "diecast-simplify"} {
  %c0 = arith.constant 0 : index
  %c4 = arith.constant 4 : index
  %keys = tensor.dim %k, %c0 : !k
  %e = tensor.empty(%keys) : !mask
  %mask = linalg.map outs(%e : !mask) (%out: i1) {
    %i = linalg.index 0 : index
    %j = linalg.index 1 : index
    %a = arith.cmpi sle, %j, %i : index
    %b = arith.cmpi slt, %j, %c4 : index
    %either = arith.ori %a, %b : i1
    %twice = arith.addi %i, %i : index
    %c = arith.cmpi sle, %j, %twice : index
    %seen = arith.andi %either, %c : i1
    linalg.yield %seen : i1
  }
  %y = diecast.attention %q, %k, %k mask(%mask : !mask) layouts ["qd", "kd", "ke", "qe", "qk"]
      scale 1.0 compute f32 scores f32 into %q : !q, !k, !k -> !q
  return %y : !q
}

// -----

// A mask that is the same for all queries keeps one row.

// CHECK-LABEL: @padding
// CHECK: mask(%{{.*}} : tensor<?xf32>) layouts ["qd", "kd", "ke", "qe", "k"] {{.*}} scores f32 into
!q = tensor<4x16xf32>
!k = tensor<?x16xf32>
!mask = tensor<4x?xf32>
func.func @padding(%q: !q, %k: !k) -> !q attributes {diecast.stage = "diecast-simplify"} {
  %c0 = arith.constant 0 : index
  %c4 = arith.constant 4 : index
  %keys = tensor.dim %k, %c0 : !k
  %e = tensor.empty(%keys) : !mask
  %mask = linalg.map outs(%e : !mask) (%out: f32) {
    %i = linalg.index 0 : index
    %j = linalg.index 1 : index
    %hidden = arith.cmpi sgt, %j, %c4 : index
    %zero = arith.constant 0.0 : f32
    %low = arith.constant -1.0e30 : f32
    %bias = arith.select %hidden, %low, %zero : f32
    linalg.yield %bias : f32
  }
  %y = diecast.attention %q, %k, %k mask(%mask : !mask) layouts ["qd", "kd", "ke", "qe", "qk"]
      scale 1.0 compute f32 scores f32 into %q : !q, !k, !k -> !q
  return %y : !q
}

// -----

!t = tensor<4x4xf32>

// A key is hidden if it is ahead of its query, or is key 2.

// CHECK-LABEL: @negated
// CHECK: arith.cmpi eq
// CHECK: arith.xori
// CHECK: layouts ["qd", "kd", "ke", "qe", "k"] {{.*}} causal into
func.func @negated(%x: !t, %e: tensor<4x4xi1>) -> !t attributes {diecast.stage = "diecast-simplify"} {
  %mask = linalg.map outs(%e : tensor<4x4xi1>) (%out: i1) {
    %i = linalg.index 0 : index
    %j = linalg.index 1 : index
    %c2 = arith.constant 2 : index
    %true = arith.constant true
    %ahead = arith.cmpi sgt, %j, %i : index
    %second = arith.cmpi eq, %j, %c2 : index
    %hidden = arith.ori %ahead, %second : i1
    %seen = arith.xori %hidden, %true : i1
    linalg.yield %seen : i1
  }
  %y = diecast.attention %x, %x, %x mask(%mask : tensor<4x4xi1>) layouts ["qd", "kd", "ke", "qe", "qk"]
      scale 1.0 compute f32 scores f32 into %x : !t, !t, !t -> !t
  return %y : !t
}

// A magnitude may be spelt as a maximum, and of two bounds on one side the nearer holds.

// CHECK-LABEL: @maximum
// CHECK: causal {{(shift.%c0. )?}}window(%c3)
func.func @maximum(%x: !t, %e: tensor<4x4xi1>) -> !t attributes {diecast.stage = "diecast-simplify"} {
  %mask = linalg.map outs(%e : tensor<4x4xi1>) (%out: i1) {
    %i = linalg.index 0 : index
    %j = linalg.index 1 : index
    %c2 = arith.constant 2 : index
    %behind = arith.subi %i, %j : index
    %ahead = arith.subi %j, %i : index
    %far = arith.maxsi %behind, %ahead : index
    %near = arith.cmpi sle, %far, %c2 : index
    %causal = arith.cmpi sle, %j, %i : index
    %seen = arith.andi %near, %causal : i1
    linalg.yield %seen : i1
  }
  %y = diecast.attention %x, %x, %x mask(%mask : tensor<4x4xi1>) layouts ["qd", "kd", "ke", "qe", "qk"]
      scale 1.0 compute f32 scores f32 into %x : !t, !t, !t -> !t
  return %y : !t
}

// Without an upper bound, the window reaches past the last key.

// CHECK-LABEL: @lower_bound
// CHECK: causal shift(%c4) window(%c5)
func.func @lower_bound(%x: !t, %e: tensor<4x4xi1>) -> !t attributes {diecast.stage = "diecast-simplify"} {
  %mask = linalg.map outs(%e : tensor<4x4xi1>) (%out: i1) {
    %i = linalg.index 0 : index
    %j = linalg.index 1 : index
    %seen = arith.cmpi sge, %j, %i : index
    linalg.yield %seen : i1
  }
  %y = diecast.attention %x, %x, %x mask(%mask : tensor<4x4xi1>) layouts ["qd", "kd", "ke", "qe", "qk"]
      scale 1.0 compute f32 scores f32 into %x : !t, !t, !t -> !t
  return %y : !t
}

// Rounding changes neither 0 nor -inf.

// CHECK-LABEL: @rounded
// CHECK: diecast.attention %arg0, %arg0, %arg0 layouts {{.*}} causal into
func.func @rounded(%x: !t, %e: tensor<4x4xbf16>) -> !t attributes {diecast.stage = "diecast-simplify"} {
  %mask = linalg.map outs(%e : tensor<4x4xbf16>) (%out: bf16) {
    %i = linalg.index 0 : index
    %j = linalg.index 1 : index
    %zero = arith.constant 0.0 : f32
    %none = arith.constant 0xFF800000 : f32
    %causal = arith.cmpi sle, %j, %i : index
    %bias = arith.select %causal, %zero, %none : f32
    %seen = diecast.round %bias : f32 -> bf16
    linalg.yield %seen : bf16
  }
  %y = diecast.attention %x, %x, %x mask(%mask : tensor<4x4xbf16>) layouts ["qd", "kd", "ke", "qe", "qk"]
      scale 1.0 compute f32 scores f32 into %x : !t, !t, !t -> !t
  return %y : !t
}

// Narrow integers and huge constants can wrap, and an offset from data is not known before a run.

// CHECK-LABEL: @narrow
// CHECK: mask(%{{.*}} : tensor<4x4xi1>) {{.*}} scores f32 into
func.func @narrow(%x: !t, %e: tensor<4x4xi1>) -> !t attributes {diecast.stage = "diecast-simplify"} {
  %mask = linalg.map outs(%e : tensor<4x4xi1>) (%out: i1) {
    %i = linalg.index 0 : index
    %j = linalg.index 1 : index
    %a = arith.index_cast %i : index to i8
    %b = arith.index_cast %j : index to i8
    %seen = arith.cmpi sle, %b, %a : i8
    linalg.yield %seen : i1
  }
  %y = diecast.attention %x, %x, %x mask(%mask : tensor<4x4xi1>) layouts ["qd", "kd", "ke", "qe", "qk"]
      scale 1.0 compute f32 scores f32 into %x : !t, !t, !t -> !t
  return %y : !t
}

// CHECK-LABEL: @huge
// CHECK: mask(%{{.*}} : tensor<4x4xi1>) {{.*}} scores f32 into
func.func @huge(%x: !t, %e: tensor<4x4xi1>) -> !t attributes {diecast.stage = "diecast-simplify"} {
  %mask = linalg.map outs(%e : tensor<4x4xi1>) (%out: i1) {
    %i = linalg.index 0 : index
    %j = linalg.index 1 : index
    %most = arith.constant 9223372036854775807 : index
    %last = arith.addi %i, %most : index
    %seen = arith.cmpi sle, %j, %last : index
    linalg.yield %seen : i1
  }
  %y = diecast.attention %x, %x, %x mask(%mask : tensor<4x4xi1>) layouts ["qd", "kd", "ke", "qe", "qk"]
      scale 1.0 compute f32 scores f32 into %x : !t, !t, !t -> !t
  return %y : !t
}

// CHECK-LABEL: @from_data
// CHECK: mask(%{{.*}} : tensor<4x4xi1>) {{.*}} scores f32 into
func.func @from_data(%x: !t, %e: tensor<4x4xi1>, %data: tensor<i64>) -> !t attributes {diecast.stage = "diecast-simplify"} {
  %mask = linalg.map outs(%e : tensor<4x4xi1>) (%out: i1) {
    %i = linalg.index 0 : index
    %j = linalg.index 1 : index
    %offset = tensor.extract %data[] : tensor<i64>
    %past = arith.index_cast %offset : i64 to index
    %last = arith.addi %i, %past : index
    %seen = arith.cmpi sle, %j, %last : index
    linalg.yield %seen : i1
  }
  %y = diecast.attention %x, %x, %x mask(%mask : tensor<4x4xi1>) layouts ["qd", "kd", "ke", "qe", "qk"]
      scale 1.0 compute f32 scores f32 into %x : !t, !t, !t -> !t
  return %y : !t
}

// A mask that is an input cannot be read, and an op that has bounds keeps them and its mask.

// CHECK-LABEL: @given
// CHECK: mask(%arg1 : {{.*}} scores f32 into
// CHECK: mask(%{{.*}} causal shift(%arg2) into
!mask = tensor<4x4xi1>
func.func @given(%x: !t, %given: !mask, %n: index) -> !t attributes {diecast.stage = "diecast-simplify"} {
  %a = diecast.attention %x, %x, %x mask(%given : !mask) layouts ["qd", "kd", "ke", "qe", "qk"]
      scale 1.0 compute f32 scores f32 into %x : !t, !t, !t -> !t
  %mask = linalg.map outs(%given : !mask) (%out: i1) {
    %i = linalg.index 0 : index
    %j = linalg.index 1 : index
    %seen = arith.cmpi sle, %j, %i : index
    linalg.yield %seen : i1
  }
  %b = diecast.attention %a, %x, %x mask(%mask : !mask) layouts ["qd", "kd", "ke", "qe", "qk"]
      scale 1.0 compute f32 scores f32 causal shift(%n) into %x : !t, !t, !t -> !t
  return %b : !t
}

// Behind a reshape, a mask of padding is kept, as is a bound that depends on the head. Layers share the result.

// CHECK-LABEL: @padded
// CHECK: %[[REST:.*]] = linalg.generic {{.*}} ins(%arg1 : tensor<4xi1>) outs(%{{.*}} : tensor<2x4xi1>)
// CHECK-COUNT-2: mask(%[[REST]] : tensor<2x4xi1>) layouts [{{.*}}, "hk"] {{.*}} causal into
!x = tensor<1x2x4x4xf32>
!heads = tensor<2x4x4xi1>
!batch = tensor<1x2x4x4xi1>
func.func @padded(%x: !x, %real: tensor<4xi1>, %e: !heads) -> !x attributes {diecast.stage = "diecast-simplify"} {
  %m = linalg.generic {indexing_maps = [affine_map<(h, q, k) -> (k)>, affine_map<(h, q, k) -> (h, q, k)>],
                       iterator_types = ["parallel", "parallel", "parallel"]} ins(%real : tensor<4xi1>) outs(%e : !heads) {
  ^bb0(%isReal: i1, %out: i1):
    %h = linalg.index 0 : index
    %i = linalg.index 1 : index
    %j = linalg.index 2 : index
    %causal = arith.cmpi sle, %j, %i : index
    %late = arith.cmpi sge, %j, %h : index
    %both = arith.andi %causal, %late : i1
    %seen = arith.andi %both, %isReal : i1
    linalg.yield %seen : i1
  } -> !heads
  %mask = tensor.expand_shape %m [[0, 1], [2], [3]] output_shape [1, 2, 4, 4] : !heads into !batch
  %a = diecast.attention %x, %x, %x mask(%mask : !batch) layouts ["bhqd", "bhkd", "bhke", "bhqe", "bhqk"]
      scale 1.0 compute f32 scores f32 into %x : !x, !x, !x -> !x
  %b = diecast.attention %a, %x, %x mask(%mask : !batch) layouts ["bhqd", "bhkd", "bhke", "bhqe", "bhqk"]
      scale 1.0 compute f32 scores f32 into %x : !x, !x, !x -> !x
  return %b : !x
}
