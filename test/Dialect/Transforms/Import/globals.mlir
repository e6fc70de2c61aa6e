// RUN: diecast-opt %s --split-input-file --diecast-import | FileCheck %s

// A global that never changes is a parameter under its symbol's name, however often it is loaded.
// One without data comes from the checkpoint. A private one is then erased.

// CHECK-NOT: ml_program.global private
// CHECK: ml_program.global public @b.weight
// CHECK-NOT: ml_program.global private
// CHECK-LABEL: func.func @immutable
// CHECK-SAME: {diecast.param = @a.weight, diecast.value = dense<{{[^>]*}}> : tensor<2x2xf32>}
// CHECK-SAME: {diecast.param = @"b.weight#"}
// CHECK-SAME: {diecast.param = @c.weight, diecast.value
// CHECK-NOT: global_load
// CHECK-COUNT-4: diecast.use {{.}} weight
!t = tensor<2x2xf32>
ml_program.global private @a.weight(dense<[[1.0, 2.0], [3.0, 4.0]]> : !t) : !t
ml_program.global public @b.weight(#ml_program.extern<!t>) : !t
ml_program.global private mutable @c.weight(dense<2.0> : !t) : !t
func.func @immutable(%x: !t) -> !t {
  %e = tensor.empty() : !t
  %a = ml_program.global_load_const @a.weight : !t
  %b = ml_program.global_load_const @b.weight : !t
  %c = ml_program.global_load @c.weight : !t
  %again = ml_program.global_load @a.weight : !t
  %0 = linalg.matmul ins(%x, %a : !t, !t) outs(%e : !t) -> !t
  %1 = linalg.matmul ins(%0, %b : !t, !t) outs(%e : !t) -> !t
  %2 = linalg.matmul ins(%1, %c : !t, !t) outs(%e : !t) -> !t
  %3 = linalg.matmul ins(%2, %again : !t, !t) outs(%e : !t) -> !t
  return %3 : !t
}

// -----

// One that is stored to, or that others can store to, stays a global.

// CHECK-LABEL: func.func @mutable(%arg0: tensor<2x2xf32>) ->
// CHECK: ml_program.global_load @cache
// CHECK: ml_program.global_load @shared
!t = tensor<2x2xf32>
ml_program.global private mutable @cache(dense<0.0> : !t) : !t
ml_program.global public mutable @shared(dense<0.0> : !t) : !t
func.func @mutable(%x: !t) -> (!t, !t) {
  %old = ml_program.global_load @cache : !t
  %other = ml_program.global_load @shared : !t
  ml_program.global_store @cache = %x : !t
  return %old, %other : !t, !t
}

// -----

// Integers, frequencies and masks become constants, which no rule rounds.

// CHECK-LABEL: func.func @exact(%arg0: tensor<2xf32>, %arg1: tensor<2x2xf32>) ->
// CHECK-COUNT-3: arith.constant dense
!v = tensor<2xf32>
!t = tensor<2x2xf32>
ml_program.global private @ids(dense<[0, 1]> : tensor<2xi64>) : tensor<2xi64>
ml_program.global private @inv_freq(dense<[1.0, 0.3]> : !v) : !v
ml_program.global private @mask(dense<[[0.0, -1.0e9], [0.0, 0.0]]> : !t) : !t
func.func @exact(%positions: !v, %scores: !t) -> (tensor<2xi64>, !v, !t) {
  %ids = ml_program.global_load_const @ids : tensor<2xi64>
  %inv_freq = ml_program.global_load_const @inv_freq : !v
  %mask = ml_program.global_load_const @mask : !t
  %angles = arith.mulf %positions, %inv_freq : !v
  %sin = math.sin %angles : !v
  %masked = arith.addf %scores, %mask : !t
  return %ids, %sin, %masked : tensor<2xi64>, !v, !t
}
