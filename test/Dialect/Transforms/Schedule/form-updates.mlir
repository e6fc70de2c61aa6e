// RUN: diecast-opt %s --split-input-file --diecast-form-updates | FileCheck %s

// CHECK-LABEL: @stretch
// CHECK: %[[NEW:.*]] = diecast.update %arg0 into %arg1 axis 1 at %c4
// CHECK-NEXT: return %[[NEW]]
!t = tensor<3x6xf32>
func.func @stretch(%x: tensor<3x2xf32>, %state: !t {diecast.state = "s"}) -> (!t {diecast.state = "s"})
    attributes {diecast.stage = "diecast-insert-guards"} {
  %new = tensor.insert_slice %x into %state[0, 4] [3, 2] [1, 1] : tensor<3x2xf32> into !t
  return %new : !t
}

// -----

// A dynamic axis is whole if its size is the state's, or is asserted to be.

// CHECK-LABEL: @batched
// CHECK: diecast.update %arg0 into %arg1 axis 0
// CHECK: diecast.update %arg0 into %arg2 axis 0
// CHECK-NOT: diecast.update
!part = tensor<1x?xf32>
!t = tensor<6x?xf32>
func.func @batched(%x: !part, %a: !t {diecast.state = "a"}, %b: !t {diecast.state = "b"}, %c: !t {diecast.state = "c"})
    -> (!t {diecast.state = "a"}, !t {diecast.state = "b"}, !t {diecast.state = "c"}) attributes {diecast.stage = "diecast-insert-guards"} {
  %one = arith.constant 1 : index
  %batch = tensor.dim %x, %one : !part
  %own = tensor.dim %a, %one : !t
  %other = tensor.dim %b, %one : !t
  %same = arith.cmpi eq, %other, %batch : index
  cf.assert %same, "expected one batch"
  %0 = tensor.insert_slice %x into %a[5, 0] [1, %own] [1, 1] : !part into !t
  %1 = tensor.insert_slice %x into %b[5, 0] [1, %batch] [1, 1] : !part into !t
  %2 = tensor.insert_slice %x into %c[5, 0] [1, %batch] [1, 1] : !part into !t
  return %0, %1, %2 : !t, !t, !t
}

// -----

// A window on two axes, a stride, and a result that is no state.

// CHECK-LABEL: @declined
// CHECK-COUNT-3: tensor.insert_slice
!t = tensor<4x4xf32>
!rows = tensor<2x4xf32>
func.func @declined(%block: tensor<2x2xf32>, %rows: !rows, %a: !t {diecast.state = "a"}, %b: !t {diecast.state = "b"})
    -> (!t {diecast.state = "a"}, !t {diecast.state = "b"}, !t) attributes {diecast.stage = "diecast-insert-guards"} {
  %0 = tensor.insert_slice %block into %a[1, 1] [2, 2] [1, 1] : tensor<2x2xf32> into !t
  %1 = tensor.insert_slice %rows into %b[0, 0] [2, 4] [2, 1] : !rows into !t
  %2 = tensor.insert_slice %rows into %b[0, 0] [2, 4] [1, 1] : !rows into !t
  return %0, %1, %2 : !t, !t, !t
}

// -----

// A position that comes from data is left to a kernel.

// CHECK-LABEL: @position_from_data
// CHECK: tensor.insert_slice
!t = tensor<6xf32>
func.func @position_from_data(%position: tensor<i64>, %x: tensor<1xf32>, %state: !t {diecast.state = "s"})
    -> (!t {diecast.state = "s"}) attributes {diecast.stage = "diecast-insert-guards"} {
  %0 = tensor.extract %position[] : tensor<i64>
  %1 = arith.index_cast %0 : i64 to index
  %2 = tensor.insert_slice %x into %state[%1] [1] [1] : tensor<1xf32> into !t
  return %2 : !t
}
