// DEFINE: %{cast} = diecast-opt %s --diecast-import --diecast-apply-policy=policy=%t.yaml --diecast-layerwise-cast

// This model spells attention out, and rounds its own scores to f16.

// With no rule, that stays.

// RUN: echo '{version: 1, rules: []}' > %t.yaml
// RUN: %{cast} | FileCheck %s --check-prefix=OWN
// OWN: arith.mulf {{.*}} : f16
// OWN: linalg.softmax dimension(1) ins(%{{.*}} : tensor<4x4xf16>)

// A unit's compute rounds the operands of both products and the result of the
// second. The scores are fp32, and the function's results keep their dtype.

// RUN: echo '{version: 1, rules: [{kind: weight, compute: bf16}]}' > %t.yaml
// RUN: %{cast} | FileCheck %s --check-prefix=UNIT
// UNIT: func.func @f({{.*}}) -> (tensor<4x4xf16>, tensor<4x4xf16>)
// UNIT: %[[SCORES:.*]] = linalg.matmul {diecast.compute = bf16} ins(%{{.*}} : tensor<4x4xbf16>, tensor<4x4xbf16>)
// UNIT: %[[SCALED:.*]] = linalg.generic {{.*}} ins(%[[SCORES]], {{.*}} outs(%{{.*}} : tensor<4x4xf32>)
// UNIT: %[[P:.*]] = linalg.softmax dimension(1) ins(%[[SCALED]] : tensor<4x4xf32>)
// UNIT: %[[NARROW:.*]] = diecast.round %[[P]] : tensor<4x4xf32> -> tensor<4x4xbf16>
// UNIT: %[[SUMS:.*]] = linalg.matmul {diecast.compute = bf16} ins(%[[NARROW]],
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
