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

// -----

// Attention reads a cache where it lies, after the one part that changes.

// CHECK-LABEL: @cached
// CHECK: %[[NEW:.*]] = diecast.update %arg1 into %arg2 axis 0
// CHECK: diecast.attention %arg0, %[[NEW]], %[[NEW]] layouts ["qd", "kd", "ke", "qe"]
// CHECK-NOT: diecast.dispatch
!t = tensor<2x4xf32>
!cache = tensor<6x4xf32>
!scores = tensor<2x6xf32>
func.func @cached(%q: !t, %k: !t, %cache: !cache {diecast.state = "cache"})
    -> (!t, !cache {diecast.state = "cache"}) {
  %new = tensor.insert_slice %k into %cache[4, 0] [2, 4] [1, 1] : !t into !cache
  %e = tensor.empty() : tensor<4x6xf32>
  %kt = linalg.transpose ins(%new : !cache) outs(%e : tensor<4x6xf32>) permutation = [1, 0]
  %z = arith.constant dense<0.0> : !scores
  %s = linalg.matmul ins(%q, %kt : !t, tensor<4x6xf32>) outs(%z : !scores) -> !scores
  %d = tensor.empty() : !scores
  %p = linalg.softmax dimension(1) ins(%s : !scores) outs(%d : !scores) -> !scores
  %o = arith.constant dense<0.0> : !t
  %y = linalg.matmul ins(%p, %new : !scores, !cache) outs(%o : !t) -> !t
  return %y, %new : !t, !cache
}

// -----

// A sum of unknown length is in fp64, and its rounding joins the next kernel.

// CHECK-LABEL: @dynamic
// CHECK-COUNT-2: diecast.dispatch
// CHECK-NOT: diecast.dispatch
// CHECK: arith.addf {{.*}} : f64
// CHECK: arith.truncf {{.*}} : f64 to f32
// CHECK-NEXT: math.sqrt
func.func @dynamic(%x: tensor<?x4xf32>, %start: tensor<4xf32>) -> tensor<4xf32> {
  %zero = arith.constant 0.0 : f32
  %z = linalg.fill ins(%zero : f32) outs(%start : tensor<4xf32>) -> tensor<4xf32>
  %s = linalg.reduce { arith.addf } ins(%x : tensor<?x4xf32>) outs(%z : tensor<4xf32>) dimensions = [0]
  %r = math.sqrt %s : tensor<4xf32>
  return %r : tensor<4xf32>
}
