// RUN: diecast-opt %s --diecast-import \
// RUN:   "--diecast-apply-policy=text='{version: 1, rules: [{kind: weight, storage: mxfp8}]}'" \
// RUN:   --diecast-layerwise-cast --diecast-shard --diecast-fuse | FileCheck %s

// Only a backward use gets column-wise data. A second forward one reads the
// first's, whose scales it would sum across.

// CHECK: diecast.fused_gemm {{.*}} axis 0 {{.*}} per 32x1
// CHECK: diecast.cast weight {{.*}}unfused = "its scale varies along the contraction"
!t = tensor<64x64xf32>
func.func @both_orientations(%x: !t, %w: !t {diecast.param = "w"}) -> !t {
  %z = arith.constant dense<0.0> : !t
  %y = linalg.matmul ins(%x, %w : !t, !t) outs(%z : !t) -> !t
  %r = linalg.matmul ins(%w, %y : !t, !t) outs(%z : !t) -> !t
  return %r : !t
}
