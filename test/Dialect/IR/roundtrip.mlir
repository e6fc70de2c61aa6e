// RUN: diecast-opt %s | diecast-opt --emit-bytecode | diecast-opt | FileCheck %s
// RUN: diecast-opt %s --mlir-print-op-generic | diecast-opt | FileCheck %s

// CHECK: diecast.param @w : tensor<8x4xf32> channels [0] storage<fp8_e4m3:channel> gather<bf16> reduce<fp32> wire<bf16> frozen group "all" stays_gathered {rules = {gather = "p.yaml:3"}}
diecast.param @w : tensor<8x4xf32> channels [0] storage<fp8_e4m3:channel> gather<bf16> reduce<fp32> wire<bf16> frozen group "all" stays_gathered {rules = {gather = "p.yaml:3"}}

// CHECK-LABEL: @types
// CHECK-SAME: !diecast.stored<[], fp32>
// CHECK-SAME: !diecast.stored<8x4, fp8_e4m3:channel>
// CHECK-SAME: !diecast.stored<8x4, fp8_e5m2:channel per 8x1, shard>
// CHECK-SAME: !diecast.stored<8x4, fp8_e4m3fnuz:tensor>
func.func private @types(!diecast.stored<[], fp32>,
                         !diecast.stored<8x4, fp8_e4m3:channel per 1x4>,
                         !diecast.stored<8x4, fp8_e5m2:channel per 8x1, shard>,
                         !diecast.stored<8x4, fp8_e4m3fnuz:tensor>)

// CHECK-LABEL: @decisions
func.func @decisions(%w: tensor<8x4xf32>) {
  // CHECK: {channels = array<i64: 1>, module = "fc", rules = {compute = "p.yaml:3"}, unit = "fc"}
  %u = diecast.use 0 weight %w compute bf16 output f32
      {channels = array<i64: 1>, module = "fc", rules = {compute = "p.yaml:3"}, unit = "fc"} : tensor<8x4xf32>
  // CHECK: diecast.mark %0 scores "attn" compute f16 fp32_math {functions = ["sdpa"], scope = "attn"}
  %m = diecast.mark %u scores "attn" compute f16 fp32_math {functions = ["sdpa"], scope = "attn"} : tensor<8x4xf32>
  return
}

// CHECK-LABEL: @unit
func.func @unit(%s: !diecast.stored<8x4, fp8_e4m3>) -> tensor<8x4xf32> {
  // CHECK: diecast.unit "attn" attention compute bf16 -> tensor<8x4xf32> {
  %y = diecast.unit "attn" attention compute bf16 -> tensor<8x4xf32> {
    // CHECK: diecast.cast weight %arg0 : !diecast.stored<8x4, fp8_e4m3> -> tensor<8x4xbf16>
    %w = diecast.cast weight %s : !diecast.stored<8x4, fp8_e4m3> -> tensor<8x4xbf16>
    // CHECK: diecast.round %{{.*}} : tensor<8x4xbf16> -> tensor<8x4xf32>
    %p = arith.mulf %w, %w : tensor<8x4xbf16>
    %r = diecast.round %p : tensor<8x4xbf16> -> tensor<8x4xf32>
    diecast.yield %r : tensor<8x4xf32>
  }
  return %y : tensor<8x4xf32>
}

// CHECK-LABEL: @steps
func.func @steps(%s: !diecast.stored<8x4, fp32, shard>, %ids: tensor<2xi64>,
                 %b: tensor<8xf32>, %e: tensor<2x4xf32>, %f: tensor<2x8xf32>, %n: index) {
  // CHECK: diecast.encode %arg0
  %n16 = diecast.encode %s : !diecast.stored<8x4, fp32, shard> -> !diecast.stored<8x4, bf16, shard>
  // CHECK: %[[TOKEN:.*]] = diecast.gather_start "layers.0"
  %t = diecast.gather_start "layers.0" %n16 : !diecast.stored<8x4, bf16, shard>
  // CHECK: %[[WHOLE:.*]] = diecast.gather_wait %[[TOKEN]] : !diecast.stored<8x4, bf16>
  %g = diecast.gather_wait %t : !diecast.stored<8x4, bf16>
  // CHECK: diecast.lookup %[[WHOLE]][%arg1] into %arg3
  %x = diecast.lookup %g[%ids] into %e : !diecast.stored<8x4, bf16>, tensor<2xi64> -> tensor<2x4xf32>
  // CHECK: diecast.fused_gemm %{{.*}}, %[[WHOLE]] bias(%arg2 : tensor<8xf32>) axis 1 offsets [0, 0] compute bf16 output f32 into %arg4
  %y = diecast.fused_gemm %x, %g bias(%b : tensor<8xf32>) axis 1 offsets [0, 0] compute bf16 output f32 into %f
      : tensor<2x4xf32>, !diecast.stored<8x4, bf16> -> tensor<2x8xf32>
  // CHECK: diecast.release %[[TOKEN]]
  diecast.release %t
  // CHECK: diecast.dispatch @kernel(%{{.*}} : tensor<2x8xf32>) sizes(%arg5) into(%arg3) -> tensor<2x4xf32>
  %z = diecast.dispatch @kernel(%y : tensor<2x8xf32>) sizes(%n) into(%e) -> tensor<2x4xf32>
  return
}

func.func private @kernel(%y: tensor<2x8xf32>, %e: tensor<2x4xf32>, %n: index) -> tensor<2x4xf32> {
  return %e : tensor<2x4xf32>
}
