// RUN: diecast-opt %s --split-input-file --diecast-schedule --diecast-lower-to-cpu | FileCheck %s

// Arithmetic on a narrow float is in fp32, and rounds after each op.

// CHECK-LABEL: @half
// CHECK: %[[SUM:.*]] = llvm.fadd {{.*}} : f32
// CHECK: %[[NARROW:.*]] = llvm.fptrunc %[[SUM]] : f32 to f16
// CHECK: %[[WIDE:.*]] = llvm.fpext %[[NARROW]]
// CHECK: llvm.fmul %[[WIDE]], {{.*}} : f32
!t = tensor<4xf16>
func.func @half(%x: !t, %y: !t) -> !t attributes {diecast.stage = "diecast-fuse"} {
  %sum = arith.addf %x, %y : !t
  %r = arith.mulf %sum, %y : !t
  return %r : !t
}

// -----

// bf16 is only moved, so its values and constants are i16.

// CHECK-LABEL: @bits
// CHECK-DAG: dense<[16256, 16384]> : tensor<2xi16>
// CHECK-DAG: dense_resource<table> : tensor<2xi16>
// CHECK: llvm.mlir.constant(16448 : i16)
// CHECK: llvm.fcmp "olt" {{.*}} : f32
// CHECK: llvm.select {{.*}} : i1, i16
!t = tensor<2xbf16>
func.func @bits(%x: !t) -> (!t, !t, !t) attributes {diecast.stage = "diecast-fuse"} {
  %table = arith.constant dense<[1.0, 2.0]> : !t
  %resource = arith.constant dense_resource<table> : !t
  %three = arith.constant dense<3.0> : !t
  %less = arith.cmpf olt, %x, %three : !t
  %r = arith.select %less, %x, %three : tensor<2xi1>, !t
  return %table, %resource, %r : !t, !t, !t
}
{-# dialect_resources: { builtin: { table: "0x02000000803F0040" } } #-}

// -----

// A long integer or a double is rounded once, which a detour through a rounded fp32 would not do.

// CHECK-LABEL: @once
// CHECK: llvm.sitofp {{.*}} : i64 to f64
// CHECK-NOT: f64 to f16
func.func @once(%x: tensor<4xi64>, %y: tensor<4xf64>) -> (tensor<4xf16>, tensor<4xf16>) attributes {diecast.stage = "diecast-fuse"} {
  %a = arith.sitofp %x : tensor<4xi64> to tensor<4xf16>
  %b = arith.truncf %y : tensor<4xf64> to tensor<4xf16>
  return %a, %b : tensor<4xf16>, tensor<4xf16>
}

// -----

// A square is a product. A power of 0.75 is square roots, of plus infinity in place of minus infinity.

// CHECK-LABEL: @powers
// CHECK: %[[SQUARE:.*]] = llvm.fmul %[[X:.*]], %[[X]]
// CHECK: %[[LOWEST:.*]] = llvm.fcmp "oeq" %[[SQUARE]],
// CHECK: %[[BASE:.*]] = llvm.select %[[LOWEST]]
// CHECK: llvm.intr.sqrt(%[[BASE]])
!t = tensor<4xf32>
func.func @powers(%x: !t) -> !t attributes {diecast.stage = "diecast-fuse"} {
  %two = arith.constant dense<2.0> : !t
  %root = arith.constant dense<0.75> : !t
  %a = math.powf %x, %two : !t
  %b = math.powf %a, %root : !t
  return %b : !t
}

// -----

// tanh is a polynomial, which vectorises. log1p is a call, since upstream's formula cancels near zero.

// CHECK-LABEL: @functions
// CHECK-NOT: tanh
// CHECK: llvm.intr.fma
// CHECK: llvm.call @log1pf
!t = tensor<4xf32>
func.func @functions(%x: !t) -> !t attributes {diecast.stage = "diecast-fuse"} {
  %a = math.tanh %x : !t
  %b = math.log1p %a : !t
  return %b : !t
}
