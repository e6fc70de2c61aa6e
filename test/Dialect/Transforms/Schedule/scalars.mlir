// RUN: diecast-opt %s --split-input-file --verify-diagnostics --diecast-insert-guards | FileCheck %s

// CHECK: func.func @passed(%arg0: tensor<index>) -> tensor<index>
// CHECK: %[[N:.*]] = tensor.extract %arg0[]
// CHECK: linalg.fill ins(%[[N]] : index)
func.func @passed(%n: index) -> index attributes {diecast.stage = "diecast-fuse"} {
  return %n : index
}

// -----

// expected-note @+1 {{the argument is here}}
func.func @empty(%n: i32) -> tensor<?xf32> attributes {diecast.stage = "diecast-fuse"} {
  %size = arith.index_cast %n : i32 to index
  // expected-error @+1 {{the shape of this 'tensor.empty' depends on the value of argument 0}}
  %r = tensor.empty(%size) : tensor<?xf32>
  return %r : tensor<?xf32>
}

// -----

// expected-note @+1 {{the argument is here}}
func.func @slice(%x: tensor<8xf32>, %n: index) -> tensor<?xf32> attributes {diecast.stage = "diecast-fuse"} {
  // expected-error @+1 {{depends on the value of argument 1, but shapes are planned before values are read; pass a tensor}}
  %r = tensor.extract_slice %x[0] [%n] [1] : tensor<8xf32> to tensor<?xf32>
  return %r : tensor<?xf32>
}
