// RUN: diecast-opt %s --split-input-file --verify-diagnostics --diecast-import --diecast-apply-policy \
// RUN:   --diecast-layerwise-cast --diecast-shard --diecast-fuse --diecast-schedule | FileCheck %s

// Elementwise ops fuse, equal kernels are shared, and sizes are checked first.

// CHECK-LABEL: func.func @layers
// CHECK: cf.assert %{{.*}}, "tensors that must have the same size differ"
// CHECK: diecast.dispatch @kernel0
// CHECK: diecast.matmul {{.*}} axis 1
// CHECK: diecast.dispatch @kernel0
// CHECK-NEXT: return
// CHECK: func.func private @kernel0
// CHECK: arith.addf
// CHECK-NEXT: math.exp
// CHECK-NOT: func.func private
!t = tensor<?x4xf32>
func.func @layers(%x: !t, %y: !t, %m: tensor<4x4xf32>) -> !t {
  %a = arith.addf %x, %y : !t
  %b = math.exp %a : !t
  %e = tensor.empty() : tensor<4x4xf32>
  %mt = linalg.transpose ins(%m : tensor<4x4xf32>) outs(%e : tensor<4x4xf32>) permutation = [1, 0]
  %zero = arith.constant 0.0 : f32
  %z = linalg.fill ins(%zero : f32) outs(%x : !t) -> !t
  %p = linalg.matmul ins(%b, %mt : !t, tensor<4x4xf32>) outs(%z : !t) -> !t
  %c = arith.addf %p, %y : !t
  %d = math.exp %c : !t
  return %d : !t
}

// -----

// Fast-math flags do not let a pair of casts cancel.

// CHECK-LABEL: func.func @rounding
// CHECK: diecast.round %{{.*}} : f32 -> bf16
// CHECK-NEXT: diecast.round %{{.*}} : bf16 -> f32
func.func @rounding(%x: tensor<4xf32>) -> tensor<4xf32> {
  %a = arith.truncf %x fastmath<fast> : tensor<4xf32> to tensor<4xbf16>
  %b = arith.extf %a fastmath<fast> : tensor<4xbf16> to tensor<4xf32>
  return %b : tensor<4xf32>
}

// -----

func.func @shape_from_data(%n: tensor<i64>) -> tensor<?xf32> {
  %v = tensor.extract %n[] : tensor<i64>
  %size = arith.index_cast %v : i64 to index
  %one = arith.constant 1.0 : f32
  // expected-error @-3 {{a shape depends on this 'tensor.extract'}}
  %r = tensor.splat %one[%size] : tensor<?xf32>
  return %r : tensor<?xf32>
}

// -----

func.func @other_dialect(%x: tensor<4xf32>) -> tensor<4xf32> {
  // expected-error @+1 {{unsupported op 'tosa.abs'}}
  %r = tosa.abs %x : (tensor<4xf32>) -> tensor<4xf32>
  return %r : tensor<4xf32>
}

// -----

func.func @fp8_activation(%x: tensor<4xf32>) -> tensor<4xf32> {
  // expected-error @+1 {{unsupported type}}
  %a = arith.truncf %x : tensor<4xf32> to tensor<4xf8E4M3FN>
  %b = arith.extf %a : tensor<4xf8E4M3FN> to tensor<4xf32>
  return %b : tensor<4xf32>
}
