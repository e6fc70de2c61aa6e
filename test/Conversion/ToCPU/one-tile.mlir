// Kernels that threads cannot share are one tile, whatever their loops.

// RUN: diecast-opt %s --diecast-lower-to-cpu --mlir-print-ir-before=convert-math-to-funcs -o /dev/null 2>&1 | FileCheck %s

!t = tensor<8x2xf32>
!flat = tensor<16xf32>
func.func @f(%x: !t, %y: !flat) -> (!t, !t, !flat) attributes {diecast.stage = "diecast-schedule"} {
  %a = diecast.dispatch @inner_buffer(%x : !t) into(%x) -> !t
  %b:2 = diecast.dispatch @through_view(%y : !flat) into(%x, %y) -> !t, !flat
  return %a, %b#0, %b#1 : !t, !t, !flat
}

// CHECK-LABEL: func.func @inner_buffer
// CHECK: scf.for
// CHECK: scf.for %{{.*}} = %c0{{.*}} to %c8
// CHECK: memref.alloc
func.func private @inner_buffer(%x: !t, %e: !t) -> !t {
  %r = linalg.map ins(%x : !t) outs(%e : !t) (%in: f32, %out: f32) {
    %i = linalg.index 1 : index
    %square = arith.mulf %in, %in : f32
    %pair = tensor.from_elements %in, %square : tensor<2xf32>
    %v = tensor.extract %pair[%i] : tensor<2xf32>
    linalg.yield %v : f32
  }
  return %r : !t
}

// The second nest reads what the first wrote, through another view.

// CHECK-LABEL: func.func @through_view
// CHECK: scf.for
// CHECK: scf.for %{{.*}} = %c0{{.*}} to %c8
// CHECK-NOT: loop_annotation
// CHECK: math.log
func.func private @through_view(%x: !flat, %e: !t, %f: !flat) -> (!t, !flat) {
  %rows = tensor.expand_shape %x [[0, 1]] output_shape [8, 2] : !flat into !t
  %view = tensor.expand_shape %f [[0, 1]] output_shape [8, 2] : !flat into !t
  %a = linalg.exp ins(%rows : !t) outs(%view : !t) -> !t
  %b = linalg.log ins(%a : !t) outs(%e : !t) -> !t
  %flat = tensor.collapse_shape %a [[0, 1]] : !t into !flat
  return %b, %flat : !t, !flat
}
