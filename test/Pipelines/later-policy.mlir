// RUN: diecast-opt %s --diecast-upstream-pipeline=entry=a --diecast-upstream-pipeline=entry=b | FileCheck %s

// A policy that the module carries also reaches a function that is lowered later.

// CHECK: func.func @a(%arg0: tensor<2xf16>
// CHECK: func.func @b(%arg0: tensor<2xf16>
!t = tensor<2xf32>
module attributes {diecast.policy = "{version: 1, rules: [{name: w, storage: fp16}]}"} {
  func.func @a(%w: !t {diecast.param = "w"}) -> !t { return %w : !t }
  func.func @b(%w: !t {diecast.param = "w"}) -> !t { return %w : !t }
}
