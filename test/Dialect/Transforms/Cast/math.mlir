// RUN: diecast-opt %s --split-input-file --diecast-import \
// RUN:   "--diecast-apply-policy=text='{version: 1, rules: [{module: m, math: fp32}]}'" \
// RUN:   --canonicalize --cse --diecast-layerwise-cast | FileCheck %s

// Selected ops run in fp32, and round once where the value leaves them.

// CHECK-LABEL: @rounds_once
// CHECK-SAME: -> tensor<2xbf16>
// CHECK: %[[PRODUCT:.*]] = linalg.generic
// CHECK: arith.mulf {{.*}} : f32
// CHECK: %[[SUM:.*]] = linalg.generic {{.*}} ins(%[[PRODUCT]], %arg0 : tensor<2xf32>, tensor<2xbf16>)
// CHECK: arith.addf {{.*}} : f32
// CHECK: diecast.round %[[SUM]] : tensor<2xf32> -> tensor<2xbf16>
// CHECK: arith.negf %{{.*}} : bf16
func.func @rounds_once(%x: tensor<2xbf16>) -> tensor<2xbf16> {
  %a = arith.mulf %x, %x {diecast.scope = "m"} : tensor<2xbf16>
  %b = arith.addf %a, %x {diecast.scope = "m"} : tensor<2xbf16>
  %c = arith.negf %b : tensor<2xbf16>
  return %c : tensor<2xbf16>
}

// -----

// CSE merges two equal ops of which one is selected. Each gets its dtype anyway.

// CHECK-LABEL: @equal_ops
// CHECK: math.exp %{{.*}} : f32
// CHECK: math.exp %{{.*}} : bf16
func.func @equal_ops(%x: tensor<2xbf16>) -> (tensor<2xbf16>, tensor<2xbf16>) {
  %a = math.exp %x {diecast.scope = "m"} : tensor<2xbf16>
  %b = math.exp %x {diecast.scope = "other"} : tensor<2xbf16>
  return %a, %b : tensor<2xbf16>, tensor<2xbf16>
}

// -----

// A selected op that upstream folds away passes nothing on to its producer.

// CHECK-LABEL: @folded
// CHECK: math.exp %{{.*}} : bf16
func.func @folded(%x: tensor<2xbf16>) -> tensor<2xbf16> {
  %a = math.exp %x : tensor<2xbf16>
  %b = tensor.extract_slice %a[0] [2] [1] {diecast.scope = "m"} : tensor<2xbf16> to tensor<2xbf16>
  return %b : tensor<2xbf16>
}

// -----

// One whose shape upstream refines stays selected.

// CHECK-LABEL: @refined
// CHECK: arith.addf %{{.*}} : f32
func.func @refined(%x: tensor<?xbf16>) -> tensor<?xbf16> {
  %two = arith.constant 2 : index
  %e = tensor.empty(%two) : tensor<?xbf16>
  %a = linalg.add {diecast.scope = "m"} ins(%x, %x : tensor<?xbf16>, tensor<?xbf16>) outs(%e : tensor<?xbf16>) -> tensor<?xbf16>
  return %a : tensor<?xbf16>
}

// -----

// The ops in a loop, scalar ones too, are in the loop's module.

// CHECK-LABEL: @loop
// CHECK: scf.for
// CHECK: %[[E:.*]] = math.exp %{{.*}} : f32
// CHECK-NEXT: math.sin %[[E]] : f32
func.func @loop(%x: tensor<2xbf16>) -> tensor<2xbf16> {
  %zero = arith.constant 0 : index
  %one = arith.constant 1 : index
  %two = arith.constant 2 : index
  %y = scf.for %i = %zero to %two step %one iter_args(%h = %x) -> tensor<2xbf16> {
    %v = tensor.extract %h[%i] : tensor<2xbf16>
    %e = math.exp %v : bf16
    %s = math.sin %e : bf16
    %next = tensor.insert %s into %h[%i] : tensor<2xbf16>
    scf.yield %next : tensor<2xbf16>
  } {diecast.scope = "m"}
  return %y : tensor<2xbf16>
}

// -----

// A value stays wide through a pad, and a narrowing from f64 stops at fp32.

// CHECK-LABEL: @pad
// CHECK: arith.truncf %{{.*}} : f64 to f32
// CHECK: tensor.pad
// CHECK: tensor<2xf32> to tensor<3xf32>
// CHECK: math.sin %{{.*}} : f32
func.func @pad(%x: tensor<2xf64>) -> tensor<3xbf16> {
  %one = arith.constant 1.0 : bf16
  %a = arith.truncf %x {diecast.scope = "m"} : tensor<2xf64> to tensor<2xbf16>
  %p = tensor.pad %a low[0] high[1] {
  ^bb0(%i: index):
    tensor.yield %one : bf16
  } : tensor<2xbf16> to tensor<3xbf16>
  %s = math.sin %p {diecast.scope = "m"} : tensor<3xbf16>
  return %s : tensor<3xbf16>
}

// -----

// The model's own narrowing of a parameter goes only if its consumer is selected too.

// CHECK-LABEL: @narrowed_parameter
// CHECK: %[[FIRST:.*]] = diecast.cast other
// CHECK: linalg.generic {{.*}} ins(%[[FIRST]] : tensor<2xf32>)
// CHECK: %[[SECOND:.*]] = diecast.cast other
// CHECK: diecast.round %[[SECOND]] : tensor<2xf32> -> tensor<2xbf16>
// CHECK: math.sin %{{.*}} : bf16
func.func @narrowed_parameter(%w: tensor<2xf32> {diecast.param = "m.w"}) -> (tensor<2xbf16>, tensor<2xbf16>) {
  %n = arith.truncf %w {diecast.scope = "m"} : tensor<2xf32> to tensor<2xbf16>
  %a = math.exp %n {diecast.scope = "m"} : tensor<2xbf16>
  %b = math.sin %n {diecast.scope = "other"} : tensor<2xbf16>
  return %a, %b : tensor<2xbf16>, tensor<2xbf16>
}

// -----

// A state keeps its dtype, so what goes into it is rounded first.

// CHECK-LABEL: @state
// CHECK: %[[PART:.*]] = diecast.round %{{.*}} : tensor<2xf32> -> tensor<2xbf16>
// CHECK: tensor.insert_slice %[[PART]] into %arg1
func.func @state(%x: tensor<2xbf16>, %cache: tensor<4xbf16> {diecast.state = "k"}) -> (tensor<4xbf16> {diecast.state = "k"}) {
  %a = math.exp %x {diecast.scope = "m"} : tensor<2xbf16>
  %b = tensor.insert_slice %a into %cache[0] [2] [1] {diecast.scope = "m"} : tensor<2xbf16> into tensor<4xbf16>
  return %b : tensor<4xbf16>
}
