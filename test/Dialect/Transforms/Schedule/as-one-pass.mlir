// diecast-pipeline runs the schedule's passes as one, which prints as their pipeline and fails if one of them does.

// RUN: diecast-opt %s --diecast-pipeline=target=sm_80 --dump-pass-pipeline --verify-diagnostics 2>&1 | FileCheck %s
// CHECK: diecast-schedule{cpu-steps=false round-inputs=true}

func.func @shape_from_data(%n: tensor<i64>) -> tensor<?xf32> {
  // expected-error @below {{a shape depends on this 'tensor.extract'}}
  %v = tensor.extract %n[] : tensor<i64>
  %size = arith.index_cast %v : i64 to index
  %one = arith.constant 1.0 : f32
  %r = tensor.splat %one[%size] : tensor<?xf32>
  return %r : tensor<?xf32>
}
