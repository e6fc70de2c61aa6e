// RUN: diecast-opt %s --split-input-file --verify-diagnostics --diecast-outline | FileCheck %s

// Equal kernels are shared, and numbered in the order in which they first run. Reshapes need none.

// CHECK-LABEL: @shared
// CHECK-SAME: diecast.stage = "diecast-schedule"
// CHECK: diecast.dispatch @kernel0(%arg0 :
// CHECK: diecast.dispatch @kernel1(
// CHECK: diecast.dispatch @kernel0(
// CHECK: tensor.cast
// CHECK: func.func private @kernel0(%arg0: tensor<4xf32>, %arg1: tensor<4xf32>)
// CHECK-NEXT: linalg.exp ins(%arg0 : tensor<4xf32>) outs(%arg1 :
!t = tensor<4xf32>
func.func @shared(%x: !t) -> tensor<?xf32> attributes {diecast.stage = "diecast-simplify"} {
  %a = linalg.exp ins(%x : !t) outs(%x : !t) -> !t
  %b = linalg.log ins(%a : !t) outs(%x : !t) -> !t
  %c = linalg.exp ins(%b : !t) outs(%x : !t) -> !t
  %r = tensor.cast %c : !t to tensor<?xf32>
  return %r : tensor<?xf32>
}

// -----

// What a sum starts from is put in its destination by the same kernel.

// CHECK-LABEL: @starts
// CHECK-COUNT-2: diecast.dispatch
// CHECK-NOT: diecast.dispatch
// CHECK: func.func private @kernel0
// CHECK: %[[FILL:.*]] = linalg.fill {{.*}} outs(%arg1 :
// CHECK: linalg.reduce {{.*}} outs(%[[FILL]] :
// CHECK: func.func private @kernel1
// CHECK: %[[COPY:.*]] = linalg.copy ins(%arg0 : {{.*}} outs(%arg2 :
// CHECK: linalg.reduce {{.*}} outs(%[[COPY]] :
!m = tensor<?x4xf32>
!t = tensor<?xf32>
func.func @starts(%x: !m, %y: !t) -> (!t, !t) attributes {diecast.stage = "diecast-simplify"} {
  %zero = arith.constant 0.0 : f32
  %z = linalg.fill ins(%zero : f32) outs(%y : !t) -> !t
  %a = linalg.reduce { arith.addf } ins(%x : !m) outs(%z : !t) dimensions = [1]
  %b = linalg.reduce { arith.addf } ins(%x : !m) outs(%y : !t) dimensions = [1]
  return %a, %b : !t, !t
}

// -----

// The runtime computes and checks sizes. A check of data is a kernel without results, as is one of
// arithmetic that the runtime lacks.

// CHECK-LABEL: @checks
// CHECK: %[[N:.*]] = tensor.dim
// CHECK: cf.assert {{.*}} "size"
// CHECK: diecast.dispatch @kernel0(%arg1 : tensor<i1>) into()
// CHECK: diecast.dispatch @kernel1() sizes(%[[N]]) into()
// CHECK: func.func private @kernel0
// CHECK: cf.assert {{.*}} "data"
// CHECK: func.func private @kernel1
// CHECK: cf.assert {{.*}} "narrow"
func.func @checks(%x: tensor<?xf32>, %data: tensor<i1>) attributes {diecast.stage = "diecast-simplify"} {
  %c0 = arith.constant 0 : index
  %n = tensor.dim %x, %c0 : tensor<?xf32>
  %some = arith.cmpi sgt, %n, %c0 : index
  %wide = arith.extui %some : i1 to i64
  %one = arith.constant 1 : i64
  %holds = arith.cmpi eq, %wide, %one : i64
  cf.assert %holds, "size"
  %flag = tensor.extract %data[] : tensor<i1>
  cf.assert %flag, "data"
  %byte = arith.index_cast %n : index to i8
  %square = arith.muli %byte, %byte : i8
  %same = arith.cmpi eq, %byte, %square : i8
  cf.assert %same, "narrow"
  return
}

// -----

// Each of these stays for the runtime.

// CHECK-LABEL: @size_arithmetic
// CHECK: %[[SIZE:.*]] = arith.select
// CHECK: diecast.dispatch @kernel0() sizes(%[[SIZE]])
func.func @size_arithmetic(%x: tensor<?xf32>) -> tensor<?xf32> attributes {diecast.stage = "diecast-simplify"} {
  %c0 = arith.constant 0 : index
  %n = tensor.dim %x, %c0 : tensor<?xf32>
  %0 = arith.addi %n, %n : index
  %1 = arith.muli %0, %n : index
  %2 = arith.subi %1, %n : index
  %3 = arith.divsi %2, %n : index
  %4 = arith.floordivsi %3, %n : index
  %5 = arith.ceildivsi %4, %n : index
  %6 = arith.remsi %5, %n : index
  %7 = arith.minsi %6, %n : index
  %8 = arith.maxsi %7, %n : index
  %a = arith.cmpi slt, %8, %n : index
  %b = arith.cmpi eq, %7, %n : index
  %c = arith.andi %a, %b : i1
  %d = arith.ori %c, %a : i1
  %e = arith.xori %d, %b : i1
  %size = arith.select %e, %8, %n : index
  %one = arith.constant 1.0 : f32
  %r = tensor.splat %one[%size] : tensor<?xf32>
  return %r : tensor<?xf32>
}

// -----

// A loop's result has the shape of its first value. A dispatch of the input's own is a step already.

// CHECK-LABEL: @loop
// CHECK: %[[N:.*]] = tensor.dim %arg0
// CHECK: %[[E:.*]] = tensor.empty(%[[N]])
// CHECK: %[[R:.*]] = diecast.dispatch @kernel0{{.*}} into(%[[E]])
// CHECK: diecast.dispatch @own(%[[R]] :
!t = tensor<?xf32>
func.func @loop(%x: !t) -> !t attributes {diecast.stage = "diecast-simplify"} {
  %c0 = arith.constant 0 : index
  %c2 = arith.constant 2 : index
  %r = scf.for %i = %c0 to %c2 step %c2 iter_args(%t = %x) -> !t {
    %next = linalg.exp ins(%t : !t) outs(%t : !t) -> !t
    scf.yield %next : !t
  }
  %y = diecast.dispatch @own(%r : !t) into(%x) -> !t
  return %y : !t
}
func.func private @own(%x: !t, %y: !t) -> !t {
  return %x : !t
}

// -----

func.func @shape_from_data(%n: tensor<index>) -> tensor<?xf32> attributes {diecast.stage = "diecast-simplify"} {
  // expected-error @below {{a shape depends on this 'tensor.extract'}}
  %size = tensor.extract %n[] : tensor<index>
  %one = arith.constant 1.0 : f32
  %r = tensor.splat %one[%size] : tensor<?xf32>
  return %r : tensor<?xf32>
}

// -----

func.func @shape_from_a_kernel(%x: tensor<f32>, %flag: tensor<i1>) -> (tensor<f32>, tensor<?xf32>)
    attributes {diecast.stage = "diecast-simplify"} {
  %c1 = arith.constant 1 : index
  %choice = tensor.extract %flag[] : tensor<i1>
  // expected-error @below {{a shape depends on this 'scf.if'}}
  %y, %size = scf.if %choice -> (tensor<f32>, index) {
    scf.yield %x, %c1 : tensor<f32>, index
  } else {
    scf.yield %x, %c1 : tensor<f32>, index
  }
  %e = tensor.empty(%size) : tensor<?xf32>
  return %y, %e : tensor<f32>, tensor<?xf32>
}

// -----

!t = tensor<?xf32>
func.func @unknown_shape(%x: !t, %y: !t, %flag: tensor<i1>) -> !t attributes {diecast.stage = "diecast-simplify"} {
  %choice = tensor.extract %flag[] : tensor<i1>
  // expected-error @below {{cannot tell the shape of this 'scf.if' before it runs; give its result a static type}}
  %r = scf.if %choice -> !t {
    scf.yield %x : !t
  } else {
    scf.yield %y : !t
  }
  return %r : !t
}

// -----

// Layers of a stack share one cast of it, and one kernel, which takes the layer's position.

// CHECK-LABEL: func.func @layers
// CHECK-DAG: %[[C0:.*]] = arith.constant 0 : index
// CHECK-DAG: %[[C1:.*]] = arith.constant 1 : index
// CHECK: %[[STACK:.*]] = diecast.cast
// CHECK-NOT: diecast.cast
// CHECK: diecast.dispatch @kernel0(%[[STACK]] {{.*}}%[[C0]]
// CHECK-NOT: diecast.cast
// CHECK: diecast.dispatch @kernel0(%[[STACK]] {{.*}}%[[C1]]
!t = tensor<4xf32>
!s = !diecast.stored<2x4, bf16>
func.func @layers(%s: !s, %e: !t) -> (!t, !t) attributes {diecast.stage = "diecast-simplify"} {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %a = diecast.cast other %s {unit = "norm"} : !s -> tensor<2x4xf32>
  %first = linalg.generic {indexing_maps = [affine_map<(i) -> (i)>], iterator_types = ["parallel"]} outs(%e : !t) {
  ^bb0(%out: f32):
    %i = linalg.index 0 : index
    %v = tensor.extract %a[%c0, %i] : tensor<2x4xf32>
    linalg.yield %v : f32
  } -> !t
  %b = diecast.cast other %s {unit = "norm"} : !s -> tensor<2x4xf32>
  %second = linalg.generic {indexing_maps = [affine_map<(i) -> (i)>], iterator_types = ["parallel"]} outs(%e : !t) {
  ^bb0(%out: f32):
    %i = linalg.index 0 : index
    %v = tensor.extract %b[%c1, %i] : tensor<2x4xf32>
    linalg.yield %v : f32
  } -> !t
  return %first, %second : !t, !t
}
