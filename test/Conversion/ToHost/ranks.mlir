// RUN: diecast-opt %s --diecast-host-pipeline="ranks=2 target=sm_80" | mlir-opt | FileCheck %s --check-prefixes=DIRECT,BOTH
// RUN: diecast-opt %s --diecast-host-pipeline="ranks=2 gather=collective grid=hosts" | mlir-opt \
// RUN:   | FileCheck %s --check-prefixes=COLLECTIVE,BOTH
// RUN: diecast-opt %s --diecast-host-pipeline | FileCheck %s --check-prefix=ALONE --implicit-check-not=shard.reduce

// The arguments are in the gather format, and the gradient in the storage's dtype.
// ALONE: @step(%{{.*}}: tensor<4x5xf32>, %{{.*}}: tensor<5x32xi8> {diecast.data = "fc.weight", diecast.format = "fp8_e4m3:tensor"},
// ALONE-SAME: -> (tensor<4x32xf32>, tensor<5x32xf32> {diecast.grad = "fc.weight"}, tensor<f32> {diecast.grad = "fc.gain"})

// Five rows are three and two, and each rank has the scale that spans them.
// DIRECT:      @step(
// DIRECT-SAME:   tensor<3x32xi8> {diecast.data = "fc.weight", diecast.format = "fp8_e4m3:tensor", diecast.shard = 0 : i64}
// DIRECT-SAME:   tensor<1x1xf32> {diecast.scales = "fc.weight", diecast.shard = 0 : i64}
// DIRECT-SAME:   tensor<2x32xi8> {diecast.data = "fc.weight", diecast.format = "fp8_e4m3:tensor", diecast.shard = 1 : i64}
// DIRECT-SAME:   tensor<1x1xf32> {diecast.scales = "fc.weight", diecast.shard = 1 : i64}
// DIRECT-SAME:   tensor<f32> {diecast.data = "fc.gain", diecast.format = "fp32"}
// DIRECT-SAME:   index {diecast.rank}
// DIRECT-NOT:    all_gather

// One all-gather moves the codes and the scale, each padded to 128 bytes.
// COLLECTIVE:      @step(%{{.*}}: tensor<4x5xf32>, %{{.*}}: tensor<3x32xi8> {diecast.data = "fc.weight",
// COLLECTIVE-NOT:    diecast.rank
// COLLECTIVE:        %[[BYTES:.*]] = tensor.concat dim(0) {{.*}} : (tensor<128xi8>, tensor<128xi8>)
// COLLECTIVE:        %[[ALL:.*]] = shard.all_gather %[[BYTES]] on @hosts grid_axes = [0, 1] gather_axis = 0 : tensor<256xi8> -> tensor<512xi8>
// COLLECTIVE-NOT:    all_gather
// COLLECTIVE:        bufferization.to_buffer %[[ALL]]

// BOTH:     call @diecast_gemm0(
// BOTH:     tensor.pad {{.*}} high[1, 0]
// BOTH:     shard.reduce_scatter {{.*}} scatter_axis = 0 : tensor<6x32xf32> -> tensor<3x32xf32>
// BOTH:     arith.constant dense<2.0{{.*}} : tensor<3x32xf32>
// BOTH:     arith.divf
// BOTH:     shard.all_reduce {{.*}} : tensor<f32> -> tensor<f32>

// With static rows there is one kernel, and nothing to choose.
// DIRECT:     func.func private @diecast_gemm0(
// DIRECT-NOT:   scf.if
// DIRECT:       gpu.launch_func
// DIRECT-NOT:   gpu.launch_func
// DIRECT:     shard.grid @ranks(shape = 2)

// COLLECTIVE: call @diecastHostMultiply(
!w = tensor<5x32xf32>
!y = tensor<4x32xf32>
module attributes {diecast.policy = "{version: 1, rules: [{kind: weight, gather: 'fp8_e4m3:tensor', compute: bf16}]}"} {
  shard.grid @hosts(shape = 1x2)
  func.func @step(%x: tensor<4x5xf32>, %w: !w {diecast.param = "fc.weight"}, %gain: tensor<f32> {diecast.param = "fc.gain"})
      -> (!y, !w {diecast.grad = "fc.weight"}, tensor<f32> {diecast.grad = "fc.gain"}) {
    %z = arith.constant dense<0.0> : !y
    %y = linalg.matmul ins(%x, %w : tensor<4x5xf32>, !w) outs(%z : !y) -> !y
    %zw = arith.constant dense<0.0> : !w
    %dw = linalg.contract indexing_maps = [affine_map<(a, b, m) -> (m, a)>, affine_map<(a, b, m) -> (m, b)>, affine_map<(a, b, m) -> (a, b)>]
        ins(%x, %y : tensor<4x5xf32>, !y) outs(%zw : !w) -> !w
    %dgain = math.exp %gain : tensor<f32>
    return %y, %dw, %dgain : !y, !w, tensor<f32>
  }
}
