// RUN: diecast-opt %s --diecast-pipeline | FileCheck %s

// An fp64 value reaches fp16 through an fp32 whose last bit is set if it is
// inexact, so that it is rounded only once.

// CHECK: %[[NEAREST:.*]] = llvm.fptrunc %[[WIDE:.*]] : f64 to f32
// CHECK: %[[BACK:.*]] = llvm.fpext %[[NEAREST]] : f32 to f64
// CHECK: %[[INEXACT:.*]] = llvm.fcmp "one" %[[BACK]], %[[WIDE]]
// CHECK: %[[ODD:.*]] = llvm.or
// CHECK: llvm.select %[[INEXACT]], %[[ODD]]
// CHECK: llvm.fptrunc %{{.*}} : f32 to f16
func.func @forward(%x: tensor<4xf64>) -> tensor<4xf16> {
  %y = arith.truncf %x : tensor<4xf64> to tensor<4xf16>
  return %y : tensor<4xf16>
}
