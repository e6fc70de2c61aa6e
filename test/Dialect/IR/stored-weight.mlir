// A stored weight reaches arithmetic only through a cast.

// RUN: split-file %s %t
// RUN: not diecast-opt %t/matmul.mlir 2>&1 | FileCheck %s --check-prefix=MATMUL
// RUN: not diecast-opt %t/generic.mlir 2>&1 | FileCheck %s --check-prefix=GENERIC
// RUN: not diecast-opt %t/arith.mlir 2>&1 | FileCheck %s --check-prefix=ARITH

// MATMUL: matmul.mlir:{{.*}} error: {{.*}}diecast.stored<4x4, fp8_e4m3>
// GENERIC: generic.mlir:2:8: error: 'linalg.generic' op reads a stored parameter, '!diecast.stored<[], fp32>', directly; decode it with diecast.cast
// ARITH: arith.mlir:2:8: error: 'arith.negf' op operand #0 must be floating-point-like

//--- matmul.mlir
func.func @f(%x: tensor<4x4xf32>, %w: !diecast.stored<4x4, fp8_e4m3> {diecast.param = "w"}) {
  %y = linalg.matmul ins(%x, %w : tensor<4x4xf32>, !diecast.stored<4x4, fp8_e4m3>)
                     outs(%x : tensor<4x4xf32>) -> tensor<4x4xf32>
  return
}

//--- generic.mlir
func.func @f(%x: tensor<f32>, %w: !diecast.stored<[], fp32> {diecast.param = "w"}) {
  %y = linalg.generic {indexing_maps = [affine_map<() -> ()>, affine_map<() -> ()>], iterator_types = []}
      ins(%w : !diecast.stored<[], fp32>) outs(%x : tensor<f32>) {
  ^bb0(%in: !diecast.stored<[], fp32>, %out: f32):
    linalg.yield %out : f32
  } -> tensor<f32>
  return
}

//--- arith.mlir
func.func @f(%w: !diecast.stored<4, bf16>) {
  %y = arith.negf %w : !diecast.stored<4, bf16>
  return
}
