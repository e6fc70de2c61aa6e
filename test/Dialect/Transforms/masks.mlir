// RUN: diecast-opt %s --split-input-file --diecast-schedule=cpu-steps | FileCheck %s

// Queries are the last positions, and see the 4 keys up to their own.

// CHECK-LABEL: @cached
// CHECK: %[[KEYS:.*]] = tensor.dim %arg1
// CHECK: %[[PAST:.*]] = arith.addi %[[KEYS]], %c-4
// CHECK: %[[ABOVE:.*]] = arith.maxsi %[[PAST]], %c-4
// CHECK: %[[SHIFT:.*]] = arith.minsi %[[ABOVE]], %[[KEYS]]
// CHECK-NOT: diecast.dispatch
// CHECK: diecast.attention %arg0, %arg1, %arg1 layouts {{.*}} causal shift(%[[SHIFT]]) window(%
!q = tensor<4x16xf32>
!k = tensor<?x16xf32>
!mask = tensor<4x?xi1>
func.func @cached(%q: !q, %k: !k) -> !q attributes {diecast.stage = "diecast-shard"} {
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
// CHECK-NOT: diecast.dispatch
// CHECK: causal shift(%c3) window(%c7)
!q = tensor<4x16xf32>
!k = tensor<?x16xf32>
!mask = tensor<4x?xi1>
func.func @both_sides(%q: !q, %k: !k) -> !q attributes {diecast.stage = "diecast-shard"} {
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
// CHECK-NOT: diecast.dispatch
// CHECK: scores f32 causal into
!q = tensor<4x16xf32>
!k = tensor<?x16xf32>
!mask = tensor<4x?xf32>
func.func @added(%q: !q, %k: !k) -> !q attributes {diecast.stage = "diecast-shard"} {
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
// CHECK: %[[REST:.*]] = diecast.dispatch {{.*}} -> tensor<?xi1>
// CHECK: mask(%[[REST]] : tensor<?xi1>) layouts ["qd", "kd", "ke", "qe", "k"] {{.*}} causal into
// CHECK: linalg.index 0
// CHECK: arith.cmpi ne
!q = tensor<4x16xf32>
!k = tensor<?x16xf32>
!mask = tensor<4x?xi1>
func.func @rest(%q: !q, %k: !k) -> !q attributes {diecast.stage = "diecast-shard"} {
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
func.func @finite(%q: !q, %k: !k) -> !q attributes {diecast.stage = "diecast-shard"} {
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
func.func @no_band(%q: !q, %k: !k) -> !q attributes {diecast.stage = "diecast-shard"} {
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
func.func @padding(%q: !q, %k: !k) -> !q attributes {diecast.stage = "diecast-shard"} {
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

