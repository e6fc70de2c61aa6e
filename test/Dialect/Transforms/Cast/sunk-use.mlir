// RUN: diecast-opt %s --diecast-layerwise-cast --verify-diagnostics

// Upstream's --control-flow-sink leaves such IR.

diecast.param @w : tensor<4xf32> channels [] storage<bf16> gather<bf16> reduce<fp32> wire<bf16>
func.func @f(%w: tensor<4xf32> {diecast.param = @w}) -> tensor<4xf32>
    attributes {diecast.stage = "diecast-apply-policy"} {
  %y = scf.execute_region -> tensor<4xf32> {
    // expected-error @+1 {{must lie outside control flow; another pass has changed this IR}}
    %u = diecast.use 0 other %w compute f32 output f32 : tensor<4xf32>
    scf.yield %u : tensor<4xf32>
  }
  return %y : tensor<4xf32>
}
