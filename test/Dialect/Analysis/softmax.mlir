// Which spellings of a masked softmax become attention's, and which do not.

// RUN: diecast-opt %s --diecast-import=entry=spelled_out,safe,other_maximum,other_divisor,no_shift,causal,narrow_mask,two_masks,rounded_scores,variable_scale --diecast-apply-policy \
// RUN:   --diecast-layerwise-cast --diecast-shard --diecast-insert-guards --diecast-form-attention | FileCheck %s

!t = tensor<4x4xf32>
!row = tensor<4xf32>
#all = affine_map<(q, k) -> (q, k)>
#row = affine_map<(q, k) -> (q)>
#each = {indexing_maps = [#all, #all], iterator_types = ["parallel", "parallel"]}
#with_row = {indexing_maps = [#all, #row, #all], iterator_types = ["parallel", "parallel"]}
#reduce = {indexing_maps = [#all, #row], iterator_types = ["parallel", "reduction"]}

func.func private @scores(%x: !t) -> !t {
  %z = arith.constant dense<0.0> : !t
  %keys = linalg.transpose ins(%x : !t) outs(%z : !t) permutation = [1, 0]
  %s = call @product(%x, %keys) : (!t, !t) -> !t
  return %s : !t
}

func.func private @product(%a: !t, %b: !t) -> !t {
  %z = arith.constant dense<0.0> : !t
  %y = linalg.matmul ins(%a, %b : !t, !t) outs(%z : !t) -> !t
  return %y : !t
}

func.func private @finish(%s: !t, %v: !t) -> !t {
  %p = linalg.softmax dimension(1) ins(%s : !t) outs(%s : !t) -> !t
  %y = call @product(%p, %v) : (!t, !t) -> !t
  return %y : !t
}

// exp(s - max), with the maximum of `of` taken from `least` upwards.
func.func private @powers(%s: !t, %of: !t, %least: f32) -> !t {
  %e = tensor.empty() : !row
  %start = linalg.fill ins(%least : f32) outs(%e : !row) -> !row
  %max = linalg.generic #reduce ins(%of : !t) outs(%start : !row) {
  ^bb0(%a: f32, %b: f32):
    %m = arith.maximumf %a, %b : f32
    linalg.yield %m : f32
  } -> !row
  %powers = linalg.generic #with_row ins(%s, %max : !t, !row) outs(%s : !t) {
  ^bb0(%a: f32, %m: f32, %out: f32):
    %d = arith.subf %a, %m : f32
    %p = math.exp %d : f32
    linalg.yield %p : f32
  } -> !t
  return %powers : !t
}

func.func private @sums(%powers: !t) -> !row {
  %zero = arith.constant 0.0 : f32
  %e = tensor.empty() : !row
  %start = linalg.fill ins(%zero : f32) outs(%e : !row) -> !row
  %sums = linalg.generic #reduce ins(%powers : !t) outs(%start : !row) {
  ^bb0(%a: f32, %b: f32):
    %m = arith.addf %a, %b : f32
    linalg.yield %m : f32
  } -> !row
  return %sums : !row
}

func.func private @divide(%powers: !t, %sums: !row, %v: !t) -> !t {
  %p = linalg.generic #with_row ins(%powers, %sums : !t, !row) outs(%powers : !t) {
  ^bb0(%a: f32, %sum: f32, %out: f32):
    %d = arith.divf %a, %sum : f32
    linalg.yield %d : f32
  } -> !t
  %y = call @product(%p, %v) : (!t, !t) -> !t
  return %y : !t
}

// A softmax may be spelled out.
// CHECK-LABEL: func.func @spelled_out(
// CHECK: diecast.attention {{.*}} scores f32 into
func.func @spelled_out(%x: !t) -> !t {
  %s = call @scores(%x) : (!t) -> !t
  %least = arith.constant 0xFF800000 : f32
  %p = call @powers(%s, %s, %least) : (!t, !t, f32) -> !t
  %sums = call @sums(%p) : (!t) -> !row
  %y = call @divide(%p, %sums, %x) : (!t, !row, !t) -> !t
  return %y : !t
}

// A floor under the maximum and the sum makes it safe for a query that sees no key.
// CHECK-LABEL: func.func @safe(
// CHECK: diecast.attention {{.*}} safe into
func.func @safe(%x: !t) -> !t {
  %s = call @scores(%x) : (!t) -> !t
  %least = arith.constant -3.40282347E+38 : f32
  %one = arith.constant 1.0 : f32
  %p = call @powers(%s, %s, %least) : (!t, !t, f32) -> !t
  %sums = call @sums(%p) : (!t) -> !row
  %n = linalg.generic #with_row ins(%p, %sums : !t, !row) outs(%p : !t) {
  ^bb0(%a: f32, %sum: f32, %out: f32):
    %floor = arith.maximumf %sum, %one : f32
    %d = arith.divf %a, %floor : f32
    linalg.yield %d : f32
  } -> !t
  %y = call @product(%n, %x) : (!t, !t) -> !t
  return %y : !t
}

// The maximum must be of the scores.
// CHECK-LABEL: func.func @other_maximum(
// CHECK-COUNT-2: linalg.matmul
func.func @other_maximum(%x: !t) -> !t {
  %s = call @scores(%x) : (!t) -> !t
  %least = arith.constant 0xFF800000 : f32
  %p = call @powers(%s, %x, %least) : (!t, !t, f32) -> !t
  %sums = call @sums(%p) : (!t) -> !row
  %y = call @divide(%p, %sums, %x) : (!t, !row, !t) -> !t
  return %y : !t
}

// The divisor must be the sum of the powers.
// CHECK-LABEL: func.func @other_divisor(
// CHECK-COUNT-2: linalg.matmul
func.func @other_divisor(%x: !t, %row: !row) -> !t {
  %s = call @scores(%x) : (!t) -> !t
  %least = arith.constant 0xFF800000 : f32
  %p = call @powers(%s, %s, %least) : (!t, !t, f32) -> !t
  %sums = arith.negf %row : !row
  %y = call @divide(%p, %sums, %x) : (!t, !row, !t) -> !t
  return %y : !t
}

// Powers that no maximum shifts overflow where a softmax would not.
// CHECK-LABEL: func.func @no_shift(
// CHECK-COUNT-2: linalg.matmul
func.func @no_shift(%x: !t) -> !t {
  %s = call @scores(%x) : (!t) -> !t
  %p = math.exp %s : !t
  %sums = call @sums(%p) : (!t) -> !row
  %y = call @divide(%p, %sums, %x) : (!t, !row, !t) -> !t
  return %y : !t
}

// A scale, and a comparison of positions.
// CHECK-LABEL: func.func @causal(
// CHECK: diecast.attention {{.*}} scale 2.5{{0*}}e-01 {{.*}} causal into
func.func @causal(%x: !t) -> !t {
  %s = call @scores(%x) : (!t) -> !t
  %scale = arith.constant 0.25 : f32
  %hidden = arith.constant 0xFF800000 : f32
  %m = linalg.generic #each ins(%s : !t) outs(%s : !t) {
  ^bb0(%a: f32, %out: f32):
    %q = linalg.index 0 : index
    %k = linalg.index 1 : index
    %sees = arith.cmpi sle, %k, %q : index
    %scaled = arith.mulf %a, %scale : f32
    %r = arith.select %sees, %scaled, %hidden : f32
    linalg.yield %r : f32
  } -> !t
  %y = call @finish(%m, %x) : (!t, !t) -> !t
  return %y : !t
}

// A mask may be widened as it is added.
// CHECK-LABEL: func.func @narrow_mask(
// CHECK: diecast.attention {{.*}} mask(%arg1 : tensor<4x4xbf16>)
func.func @narrow_mask(%x: !t, %mask: tensor<4x4xbf16>) -> !t {
  %s = call @scores(%x) : (!t) -> !t
  %m = linalg.generic {indexing_maps = [#all, #all, #all], iterator_types = ["parallel", "parallel"]}
      ins(%s, %mask : !t, tensor<4x4xbf16>) outs(%s : !t) {
  ^bb0(%a: f32, %b: bf16, %out: f32):
    %wide = arith.extf %b : bf16 to f32
    %r = arith.addf %a, %wide : f32
    linalg.yield %r : f32
  } -> !t
  %y = call @finish(%m, %x) : (!t, !t) -> !t
  return %y : !t
}

// The op has room for one mask.
// CHECK-LABEL: func.func @two_masks(
// CHECK-COUNT-2: linalg.matmul
func.func @two_masks(%x: !t) -> !t {
  %s = call @scores(%x) : (!t) -> !t
  %once = arith.addf %s, %x : !t
  %m = arith.addf %once, %x : !t
  %y = call @finish(%m, %x) : (!t, !t) -> !t
  return %y : !t
}

// The op cannot round its scores unless it rounds the probabilities too.
// CHECK-LABEL: func.func @rounded_scores(
// CHECK-COUNT-2: linalg.matmul
func.func @rounded_scores(%x: !t) -> !t {
  %s = call @scores(%x) : (!t) -> !t
  %half = arith.truncf %s : !t to tensor<4x4xf16>
  %m = arith.extf %half : tensor<4x4xf16> to !t
  %y = call @finish(%m, %x) : (!t, !t) -> !t
  return %y : !t
}

// The scale must be a constant.
// CHECK-LABEL: func.func @variable_scale(
// CHECK-COUNT-2: linalg.matmul
func.func @variable_scale(%x: !t) -> !t {
  %s = call @scores(%x) : (!t) -> !t
  %m = arith.mulf %s, %x : !t
  %y = call @finish(%m, %x) : (!t, !t) -> !t
  return %y : !t
}
