// RUN: diecast-opt %s --split-input-file --verify-diagnostics --diecast-lower-to-host=gather=collective
// RUN: not diecast-opt %project/docs/examples/linear.mlir --diecast-host-pipeline=target=sm_9 2>&1 | FileCheck %s --check-prefix=TARGET
// RUN: not diecast-opt %project/docs/examples/linear.mlir --diecast-host-pipeline=gather=staged 2>&1 | FileCheck %s --check-prefix=GATHER
// RUN: not diecast-opt %project/docs/examples/linear.mlir --diecast-host-pipeline="ranks=2 gather=collective grid=forward" 2>&1 \
// RUN:   | FileCheck %s --check-prefix=GRID
// RUN: not diecast-opt %project/docs/examples/linear.mlir --diecast-host-pipeline="ranks=2 gather=collective bufferize" 2>&1 \
// RUN:   | FileCheck %s --check-prefix=LATE

// TARGET: error: expected one of the targets cpu, sm_80, {{.*}}, found 'sm_9'
// GATHER: error: expected the gather direct or collective, found 'staged'
// GRID: error: expected 'forward' to be a shard.grid of 2 processes; name another with the option grid
// LATE: error: upstream's collectives work on tensors, so gather=collective must come before bufferisation

// expected-error @below {{expected a diecast.param for this stored value}}
func.func @no_parameter(%w: !diecast.stored<4, bf16>) -> tensor<4xf32> attributes {diecast.stage = "diecast-fuse"} {
  %a = diecast.cast other %w {unit = ""} : !diecast.stored<4, bf16> -> tensor<4xf32>
  return %a : tensor<4xf32>
}

// -----

func.func @half_bufferised(%w: !diecast.stored<4, bf16>, %out: memref<4xf32>) -> tensor<4xf32> attributes {diecast.stage = "diecast-fuse"} {
  diecast.decode %w into %out : !diecast.stored<4, bf16> -> memref<4xf32>
  // expected-error @below {{is on tensors, and other ops of Diecast's are on memrefs; bufferise all of them, or none}}
  %a = diecast.cast other %w {unit = ""} : !diecast.stored<4, bf16> -> tensor<4xf32>
  return %a : tensor<4xf32>
}

// -----

diecast.param @w : tensor<64x32xf32> channels [0] storage<mxfp8> gather<mxfp8> reduce<fp32> wire<bf16> frozen
func.func @scales_of_shards(%w: !diecast.stored<64x32, mxfp8, shard> {diecast.param = @w}) -> tensor<128x4xi8>
    attributes {diecast.stage = "diecast-fuse", diecast.ranks = 2} {
  %t = diecast.gather_start "." %w : !diecast.stored<64x32, mxfp8, shard>
  %g = diecast.gather_wait %t : !diecast.stored<64x32, mxfp8>
  // expected-error @below {{the host lowering cannot give 'w' to 'diecast.scales', which reads it as it is stored; lower that op first}}
  %s = diecast.scales %g layout "cuda" : !diecast.stored<64x32, mxfp8> -> tensor<128x4xi8>
  diecast.release %t
  return %s : tensor<128x4xi8>
}

// -----

// expected-error @below {{'w'}}
diecast.param @w : tensor<2xf32> channels [] storage<fp16> gather<fp16> reduce<fp32> wire<bf16> frozen fail_on_overflow
func.func @overflow(%w: !diecast.stored<2, fp16, shard> {diecast.param = @w, diecast.value = dense<1.0e6> : tensor<2xf32>})
    attributes {diecast.stage = "diecast-fuse"} {
  return
}
