// RUN: diecast-opt %s --split-input-file --verify-diagnostics --diecast-lower-to-linalg \
// RUN:   | FileCheck %s

// What no format applies to keeps its type, and gets its name back.

// CHECK-LABEL: func.func @exact
// CHECK-SAME: tensor<4xi64> {diecast.param = "steps"}
diecast.param @steps : tensor<4xi64> channels []
func.func @exact(%steps: tensor<4xi64> {diecast.param = "steps"}) -> tensor<4xi64>
    attributes {diecast.stage = "diecast-layerwise-cast"} {
  return %steps : tensor<4xi64>
}

// -----

// An entry that is at another stage still needs the parameters.

// CHECK: diecast.param @w
// CHECK: func.func @lowered(%{{.*}}: tensor<4xbf16> {diecast.data = "w", diecast.format = "bf16"}) {
// CHECK: func.func @other(%{{.*}}: !diecast.stored<4, bf16>
diecast.param @w : tensor<4xf32> channels [] storage<bf16> gather<bf16> reduce<fp32> wire<bf16>
func.func @lowered(%w: !diecast.stored<4, bf16> {diecast.param = "w"})
    attributes {diecast.stage = "diecast-layerwise-cast"} {
  return
}
func.func @other(%w: !diecast.stored<4, bf16> {diecast.param = "w"})
    attributes {diecast.stage = "diecast-shard"} {
  return
}

// -----

diecast.param @w : tensor<4xf32> channels [] storage<bf16> gather<bf16> reduce<fp32> wire<bf16>
// expected-error @+1 {{expected a diecast.param "w" that matches '!diecast.stored<4, fp16>'}}
func.func @mismatch(%w: !diecast.stored<4, fp16> {diecast.param = "w"})
    attributes {diecast.stage = "diecast-layerwise-cast"} {
  return
}
