// RUN: diecast-opt %s --diecast-upstream-pipeline=policy=fp8-inference | FileCheck %s --check-prefix=HOST
// RUN: diecast-opt %s --diecast-pipeline=policy=fp8-inference | FileCheck %s --check-prefix=OWN
// RUN: diecast explain %s --policy fp8-inference --strict | FileCheck %s --check-prefix=REPORT

// An annotation on a weight is looked through. One on an activation stays for a host, and does not
// hide the projection after attention. Diecast's own back end has no use for it.

// HOST: diecast.format = "fp8_e4m3:channel"
// HOST: shard.sharding @grid split_axes = {{\[\[}}0]]
// HOST-NOT: = shard.sharding
// HOST: shard.shard %
// HOST-NOT: = shard.shard

// OWN-NOT: shard.shard
// OWN-COUNT-2: diecast.fused_gemm

// REPORT: attn yes bf16 2
// REPORT: fused: 2 of 2
!t = tensor<32x32xf32>
shard.grid @grid(shape = 2)
func.func @f(%x: !t, %qkv: !t {diecast.param = "attn.qkv.weight"}, %out: !t {diecast.param = "attn.out.weight"}) -> !t {
  %columns = shard.sharding @grid split_axes = [[], [0]] : !shard.sharding
  %rows = shard.sharding @grid split_axes = [[0]] : !shard.sharding
  %z = arith.constant dense<0.0> : !t
  %split = shard.shard %qkv to %columns : !t
  %w = shard.shard %split to %columns annotate_for_users : !t
  %q = linalg.matmul ins(%x, %w : !t, !t) outs(%z : !t) -> !t
  %s = linalg.matmul ins(%q, %q : !t, !t) outs(%z : !t) -> !t
  %p = linalg.softmax dimension(1) ins(%s : !t) outs(%z : !t) -> !t
  %o = linalg.matmul ins(%p, %q : !t, !t) outs(%z : !t) -> !t
  %annotated = shard.shard %o to %rows : !t
  %y = linalg.matmul ins(%annotated, %out : !t, !t) outs(%z : !t) -> !t
  return %y : !t
}
