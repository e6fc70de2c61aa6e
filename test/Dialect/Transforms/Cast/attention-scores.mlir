// DEFINE: %{rules} =
// DEFINE: %{cast} = diecast-opt %s --split-input-file --diecast-import \
// DEFINE:   "--diecast-apply-policy=text='{version: 1, rules: [%{rules}]}'" --diecast-layerwise-cast

// This model spells attention out, and rounds its own scores to f16.

// With no rule, that stays.

// RUN: %{cast} | FileCheck %s --check-prefix=OWN
// OWN: arith.mulf {{.*}} : f16
// OWN: linalg.softmax dimension(1) ins(%{{.*}} : tensor<4x4xf16>)

// A unit's compute rounds the operands of both products and the result of the
// second. The scores are fp32, and the function's results keep their dtype.

// REDEFINE: %{rules} = {kind: weight, compute: bf16}
// RUN: %{cast} | FileCheck %s --check-prefix=UNIT
// UNIT: func.func @f({{.*}}) -> (tensor<4x4xf16>, tensor<4x4xf16>)
// UNIT: linalg.matmul
// UNIT: %[[SCORES:.*]] = linalg.matmul ins(%{{.*}} : tensor<4x4xbf16>, tensor<4x4xbf16>)
// UNIT: %[[SCALED:.*]] = linalg.generic {{.*}} ins(%[[SCORES]], {{.*}} outs(%{{.*}} : tensor<4x4xf32>)
// UNIT: %[[P:.*]] = linalg.softmax dimension(1) ins(%[[SCALED]] : tensor<4x4xf32>)
// UNIT: %[[NARROW:.*]] = diecast.round %[[P]] : tensor<4x4xf32> -> tensor<4x4xbf16>
// UNIT: %[[SUMS:.*]] = linalg.matmul ins(%[[NARROW]],
// UNIT: diecast.round %[[SUMS]] : tensor<4x4xf32> -> tensor<4x4xbf16>
!t = tensor<4x4xf16>
func.func @f(%x: !t, %scale: !t, %wq: !t {diecast.param = "a.q.weight"}) -> (!t, !t) {
  %z = arith.constant dense<0.0> : !t
  %q = linalg.matmul ins(%x, %wq : !t, !t) outs(%z : !t) -> !t
  %scores = linalg.matmul ins(%q, %x : !t, !t) outs(%z : !t) -> !t
  %s = arith.mulf %scores, %scale : !t
  %p = linalg.softmax dimension(1) ins(%s : !t) outs(%z : !t) -> !t
  %a = linalg.matmul ins(%p, %x : !t, !t) outs(%z : !t) -> !t
  return %a, %p : !t, !t
}

// -----

// This one has its scores and softmax in fp32, and rounds the probabilities to
// f16. Under a rule they are rounded once, to its compute dtype.

// UNIT-LABEL: @wide_scores
// UNIT: linalg.softmax
// UNIT: %[[KEPT:.*]] = linalg.generic {{.*}} outs(%{{.*}} : tensor<4x4xf32>)
// UNIT: diecast.round %[[KEPT]] : tensor<4x4xf32> -> tensor<4x4xbf16>
!t = tensor<4x4xf16>
!f = tensor<4x4xf32>
func.func @wide_scores(%x: !t, %mask: !f, %wq: !t {diecast.param = "a.q.weight"}) -> !t {
  %z = arith.constant dense<0.0> : !t
  %z32 = arith.constant dense<0.0> : !f
  %q = linalg.matmul ins(%x, %wq : !t, !t) outs(%z : !t) -> !t
  %scores = linalg.matmul ins(%q, %x : !t, !t) outs(%z32 : !f) -> !f
  %s = arith.addf %scores, %mask : !f
  %p = linalg.softmax dimension(1) ins(%s : !f) outs(%z32 : !f) -> !f
  %n = linalg.generic {indexing_maps = [affine_map<(i, j) -> (i, j)>, affine_map<(i, j) -> (i, j)>],
                       iterator_types = ["parallel", "parallel"]} ins(%p : !f) outs(%z : !t) {
  ^bb0(%a: f32, %out: f16):
    %kept = math.absf %a : f32
    %r = arith.truncf %kept : f32 to f16
    linalg.yield %r : f16
  } -> !t
  %a = linalg.matmul ins(%n, %x : !t, !t) outs(%z : !t) -> !t
  return %a : !t
}
