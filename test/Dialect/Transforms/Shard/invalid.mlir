// RUN: diecast-opt %s --diecast-shard --verify-diagnostics
// RUN: not diecast-opt %s --diecast-shard=ranks=0 2>&1 | FileCheck %s
// CHECK: error: expected at least 1 rank, found 0

diecast.param @w : tensor<2xf32> channels [] storage<bf16> gather<bf16> reduce<fp32> wire<bf16>
// expected-error @+1 {{expected a diecast.param "w" that matches '!diecast.stored<2, fp16>'}}
func.func @f(%w: !diecast.stored<2, fp16> {diecast.param = @w})
    attributes {diecast.stage = "diecast-layerwise-cast"} { return }
