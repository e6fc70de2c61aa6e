// RUN: diecast-opt %s --diecast-import 2> %t | FileCheck %s
// RUN: FileCheck %s --check-prefix=WARNING --implicit-check-not=warning < %t

// Every public function is an entry, and one may call another. A recursive
// function stays a call, and its products draw a warning.

// WARNING: warning: no policy reaches the products in 'power'{{.*}} [opaque-call]

!t = tensor<4x4xf32>
// CHECK: func.func private @power(%arg0: tensor<4x4xf32>) -> tensor<4x4xf32> {
// CHECK-NOT: diecast
func.func private @power(%x: !t) -> !t {
  %y = linalg.matmul ins(%x, %x : !t, !t) outs(%x : !t) -> !t
  %r = call @power(%y) : (!t) -> !t
  return %r : !t
}

// CHECK: func.func @inner({{.*}}diecast.stage
// CHECK-NEXT: call @power
func.func @inner(%x: !t) -> !t {
  %r = call @power(%x) : (!t) -> !t
  return %r : !t
}

// CHECK: func.func @outer({{.*}}diecast.stage
// CHECK-NEXT: call @power
func.func @outer(%x: !t) -> !t {
  %r = call @inner(%x) : (!t) -> !t
  return %r : !t
}
