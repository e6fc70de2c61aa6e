// RUN: diecast-opt %s --diecast-host-pipeline | FileCheck %s
// RUN: not diecast-opt %s --diecast-host-pipeline=bufferize 2>&1 | FileCheck %s --check-prefix=EARLY
// EARLY: error: gradients are reduced on tensors, so bufferise a training step after diecast-lower-to-host

// The column-wise form of an MXFP8 weight has a name of its own, and comes second.
// CHECK:      {diecast.data = "w", diecast.format = "mxfp8"}, %{{.*}}: tensor<1x32xi8> {diecast.scales = "w"},
// CHECK-SAME: {diecast.data = "w:backward", diecast.format = "mxfp8"}, %{{.*}}: tensor<32x1xi8> {diecast.scales = "w:backward"}
!t = tensor<32x32xf32>
module attributes {diecast.policy = "{version: 1, rules: [{kind: weight, gather: mxfp8, compute: bf16}]}"} {
  func.func @step(%x: !t, %w: !t {diecast.param = "w"}) -> (!t, !t {diecast.grad = "w"}) {
    %z = arith.constant dense<0.0> : !t
    %y = linalg.matmul ins(%x, %w : !t, !t) outs(%z : !t) -> !t
    %dx = linalg.contract indexing_maps = [affine_map<(m, n, k) -> (m, k)>, affine_map<(m, n, k) -> (n, k)>,
        affine_map<(m, n, k) -> (m, n)>] ins(%y, %w : !t, !t) outs(%z : !t) -> !t
    %dw = linalg.matmul ins(%x, %dx : !t, !t) outs(%z : !t) -> !t
    return %y, %dw : !t, !t
  }
}
