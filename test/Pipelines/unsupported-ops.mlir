// RUN: diecast-opt %s --split-input-file --allow-unregistered-dialect --diecast-pipeline --verify-diagnostics
// RUN: diecast-opt %s --split-input-file --allow-unregistered-dialect --diecast-import --diecast-apply-policy \
// RUN:   --diecast-layerwise-cast --diecast-shard --diecast-fuse | FileCheck %s

// What no schedule can hold is an error only there. The passes before it leave
// such ops to a host compiler.

// CHECK: diecast.fused_gemm
// CHECK: "other.op"
!t = tensor<4x4xf32>
func.func @unknown(%x: !t, %w: !t {diecast.param = "w"}) -> !t {
  %z = arith.constant dense<0.0> : !t
  %y = linalg.matmul ins(%x, %w : !t, !t) outs(%z : !t) -> !t
  // expected-error @+1 {{unsupported op 'other.op'; docs/input.md lists what compiles}}
  %r = "other.op"(%y) : (!t) -> !t
  return %r : !t
}

// -----

// CHECK: tensor.bitcast
func.func @not_bufferizable(%x: tensor<4xf32>) -> tensor<4xi32> {
  // expected-error @+1 {{unsupported op 'tensor.bitcast'}}
  %r = tensor.bitcast %x : tensor<4xf32> to tensor<4xi32>
  return %r : tensor<4xi32>
}

// -----

// CHECK: f32 to f80
func.func @type(%x: tensor<f32>) -> tensor<f32> {
  %v = tensor.extract %x[] : tensor<f32>
  // expected-error @+1 {{unsupported type 'f80' in op 'arith.extf'}}
  %wide = arith.extf %v : f32 to f80
  %back = arith.truncf %wide : f80 to f32
  %r = tensor.from_elements %back : tensor<f32>
  return %r : tensor<f32>
}

// -----

// CHECK: arith.divui
// expected-error @+1 {{expected argument 0 to be a ranked tensor or a scalar}}
func.func @vectors(%a: vector<4xi8>) -> vector<4xi8> {
  %q = arith.divui %a, %a : vector<4xi8>
  return %q : vector<4xi8>
}
