// RUN: diecast-opt %s --split-input-file --diecast-import=entry=b,a | FileCheck %s

// Entries share one diecast.param for each name, and their uses are numbered in
// the module's order. Aliases may come in any order.

// CHECK: diecast.param @w
// CHECK-NEXT: func.func @a({{.*}}diecast.param = @w
// CHECK: diecast.use 0 weight
// CHECK-NOT: diecast.param @w
// CHECK: diecast.param @own
// CHECK-NEXT: func.func @b({{.*}}diecast.param = @w
// CHECK: diecast.use 1 weight %arg1
// CHECK: diecast.use 2 weight %arg0
// CHECK: func.func @c(%arg0: tensor<3xf32> {diecast.param = "w"}) {
!t = tensor<2x2xf32>
func.func @a(%x: !t, %w: !t {diecast.param = "w", diecast.aliases = ["u", "v"]}) -> !t {
  %y = linalg.matmul ins(%x, %w : !t, !t) outs(%x : !t) -> !t
  return %y : !t
}
func.func @b(%own: !t {diecast.param = "own"}, %w: !t {diecast.param = "w", diecast.aliases = ["v", "u"]}) -> !t {
  %z = arith.constant dense<0.0> : !t
  %y = linalg.matmul ins(%w, %own : !t, !t) outs(%z : !t) -> !t
  return %y : !t
}
func.func @c(%w: tensor<3xf32> {diecast.param = "w"}) { return }

// -----

// The first weight use in any entry decides the channels, before any lookup.

// CHECK: diecast.param @unread : tensor<2x2xf32> channels [1]
// CHECK: diecast.param @table : tensor<2x2xf32> channels [1]
// CHECK: diecast.param @both : tensor<2x2xf32> channels [0]
!t = tensor<2x2xf32>
func.func @a(%row: tensor<i64>, %x: !t, %unread: !t {diecast.param = "unread"},
             %table: !t {diecast.param = "table"}, %both: !t {diecast.param = "both"}) -> (tensor<2xf32>, !t) {
  %id = tensor.extract %row[] : tensor<i64>
  %i = arith.index_cast %id : i64 to index
  %e = tensor.empty() : tensor<2xf32>
  %r = linalg.generic {indexing_maps = [affine_map<(j) -> (j)>], iterator_types = ["parallel"]} outs(%e : tensor<2xf32>) {
  ^bb0(%out: f32):
    %j = linalg.index 0 : index
    %v = tensor.extract %table[%i, %j] : !t
    linalg.yield %v : f32
  } -> tensor<2xf32>
  %y = linalg.matmul ins(%both, %x : !t, !t) outs(%x : !t) -> !t
  return %r, %y : tensor<2xf32>, !t
}
func.func @b(%x: !t, %unread: !t {diecast.param = "unread"},
             %table: !t {diecast.param = "table"}, %both: !t {diecast.param = "both"}) -> !t {
  %0 = linalg.matmul ins(%x, %unread : !t, !t) outs(%x : !t) -> !t
  %1 = linalg.matmul ins(%0, %table : !t, !t) outs(%x : !t) -> !t
  %2 = linalg.matmul ins(%1, %both : !t, !t) outs(%x : !t) -> !t
  return %2 : !t
}

// -----

// Each entry's constants get names that no other entry has.

// CHECK: func.func @a({{.*}}diecast.param = @const0, diecast.value = dense<2.0
// CHECK: func.func @b({{.*}}diecast.param = @const1, diecast.value = dense<3.0
!t = tensor<2x2xf32>
func.func @a(%x: !t) -> !t {
  %w = arith.constant dense<2.0> : !t
  %y = linalg.matmul ins(%x, %w : !t, !t) outs(%x : !t) -> !t
  return %y : !t
}
func.func @b(%x: !t) -> !t {
  %w = arith.constant dense<3.0> : !t
  %y = linalg.matmul ins(%x, %w : !t, !t) outs(%x : !t) -> !t
  return %y : !t
}

// -----

// CHECK: func.func @a({{.*}}diecast.param = @const2, diecast.value = dense<2.0
!t = tensor<2x2xf32>
func.func @a(%x: !t) -> !t {
  %w = arith.constant dense<2.0> : !t
  %y = linalg.matmul ins(%x, %w : !t, !t) outs(%x : !t) -> !t
  return %y : !t
}
func.func @b(%w: !t {diecast.param = "const0", diecast.aliases = ["const1"]}) { return }

// -----

// An entry that calls another gets a copy of its body.

// CHECK: func.func @a(
// CHECK: diecast.use 0 weight %arg1
// CHECK: func.func @b(
// CHECK: diecast.use 1 weight %arg1
!t = tensor<2x2xf32>
func.func @a(%x: !t, %w: !t {diecast.param = "w"}) -> !t {
  %y = call @b(%x, %w) : (!t, !t) -> !t
  return %y : !t
}
func.func @b(%x: !t, %w: !t {diecast.param = "w"}) -> !t {
  %z = arith.constant dense<0.0> : !t
  %y = linalg.matmul ins(%x, %w : !t, !t) outs(%z : !t) -> !t
  return %y : !t
}

// -----

// Inlining changes no callee. An inlined op has the nearest scope, and the
// functions of all its calls.

// CHECK: func.func @a(
// CHECK-NEXT: tensor.empty
// CHECK-NEXT: %[[INLINED:.*]] = linalg.generic
// CHECK: diecast.mark %[[INLINED]] {functions = ["f", "g", "h"], scope = "inner"}
// CHECK: func.func @outer(
// CHECK-NEXT: call @inner
!t = tensor<2xf32>
func.func @a(%x: !t) -> !t {
  %y = call @outer(%x) {diecast.scope = "outer", diecast.functions = ["f"]} : (!t) -> !t
  return %y : !t
}
func.func @b() { return }
func.func @outer(%x: !t) -> !t {
  %y = call @inner(%x) {diecast.scope = "inner", diecast.functions = ["g"]} : (!t) -> !t
  return %y : !t
}
func.func private @inner(%x: !t) -> !t {
  %y = math.exp %x {diecast.functions = ["h"]} : !t
  return %y : !t
}

// -----

// Default values agree if their bytes do. A parameter may have a function's name.

// CHECK: diecast.param @"b#"
// CHECK: func.func @b({{.*}}diecast.buffer = @"b#"
func.func @a(%m: tensor<2xi32> {diecast.buffer = "b", diecast.value = dense<7> : tensor<2xi32>}) { return }
func.func @b(%m: tensor<2xi32> {diecast.buffer = "b", diecast.value = dense_resource<sevens> : tensor<2xi32>}) { return }
{-# dialect_resources: {builtin: {sevens: "0x040000000700000007000000"}} #-}

// -----

// A function that is imported later takes the channels that there are, and ids
// that no use or cast has.

// CHECK: diecast.param @w : tensor<2x2xf32> channels [0]
// CHECK-NOT: diecast.param @w
// CHECK: func.func @a(
// CHECK: diecast.use 8 weight
!t = tensor<2x2xf32>
diecast.param @w : !t channels [0] storage<fp32> gather<fp32> reduce<fp32> wire<fp32>
func.func @cast(%w: !diecast.stored<2x2, fp32> {diecast.param = @w}) attributes {diecast.stage = "diecast-shard"} {
  %c = diecast.cast other %w {unit = ".", use = 7} : !diecast.stored<2x2, fp32> -> !t
  return
}
func.func @imported(%w: !t {diecast.param = @w}) attributes {diecast.stage = "diecast-import"} {
  %u = diecast.use 3 other %w compute f32 output f32 : !t
  return
}
func.func @a(%x: !t, %w: !t {diecast.param = "w"}) -> !t {
  %y = linalg.matmul ins(%x, %w : !t, !t) outs(%x : !t) -> !t
  return %y : !t
}
func.func @b() { return }

// -----

// CHECK: func.func @"b,a"() attributes {diecast.stage
// CHECK: func.func @a() {
func.func @"b,a"() { return }
func.func @a() { return }
