// RUN: diecast-opt %s --diecast-pin-roundings --canonicalize | FileCheck %s

// Upstream would cancel both of these pairs.

// CHECK-LABEL: @plain
// CHECK-NEXT: %[[NARROW:.*]] = diecast.round %arg0 : f32 -> bf16
// CHECK-NEXT: diecast.round %[[NARROW]] : bf16 -> f32
func.func @plain(%x: f32) -> f32 attributes {diecast.stage = "diecast-widen-long-sums"} {
  %a = arith.truncf %x fastmath<fast> : f32 to bf16
  %b = arith.extf %a fastmath<fast> : bf16 to f32
  return %b : f32
}

// CHECK-LABEL: @double
// CHECK-NEXT: %[[NARROW:.*]] = arith.truncf %arg0 fastmath<none> : f64 to f32
// CHECK-NEXT: arith.extf %[[NARROW]] fastmath<none> : f32 to f64
func.func @double(%x: f64) -> f64 attributes {diecast.stage = "diecast-widen-long-sums"} {
  %a = arith.truncf %x fastmath<fast> : f64 to f32
  %b = arith.extf %a fastmath<fast> : f32 to f64
  return %b : f64
}
