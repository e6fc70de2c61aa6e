// RUN: diecast-opt %s --diecast-fuse | FileCheck %s

// Diecast's passes give each cast one consumer, and each contraction zeros to
// start from. Another pass may change that.

// CHECK: unfused = "several ops share its cast"
// CHECK: unfused = "it does not feed a contraction that starts from zero"
!t = tensor<4x4xf32>
!w = !diecast.stored<4x4, fp32>
diecast.param @w : !t channels [1] storage<fp32> gather<fp32> reduce<fp32> wire<fp32>
func.func @f(%x: !t, %w: !w {diecast.buffer = @w}) -> !t attributes {diecast.stage = "diecast-shard"} {
  %z = arith.constant dense<0.0> : !t
  %shared = diecast.cast weight %w {unit = "."} : !w -> !t
  %0 = linalg.matmul ins(%x, %shared : !t, !t) outs(%z : !t) -> !t
  %1 = linalg.matmul ins(%0, %shared : !t, !t) outs(%z : !t) -> !t
  %alone = diecast.cast weight %w {unit = "."} : !w -> !t
  %2 = linalg.matmul ins(%1, %alone : !t, !t) outs(%x : !t) -> !t
  return %2 : !t
}
