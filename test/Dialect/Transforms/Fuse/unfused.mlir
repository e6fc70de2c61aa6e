// RUN: diecast-opt %s --split-input-file --diecast-import --diecast-apply-policy \
// RUN:   --diecast-layerwise-cast --diecast-shard --diecast-fuse --remarks-filter=diecast-fuse 2> %t \
// RUN:   | FileCheck %s
// RUN: FileCheck %s --check-prefix=REMARK < %t

// A weight that stays a cast says why, in an attribute and in a remark.

// CHECK-LABEL: @convolution
// CHECK: unfused = "it slides over its input, in windows that overlap"
// REMARK: remark: {{.*}}it slides over its input, in windows that overlap
func.func @convolution(%x: tensor<1x2x8xf32>, %w: tensor<3x2x3xf32> {diecast.param = "w"}) -> tensor<1x3x6xf32> {
  %z = arith.constant dense<0.0> : tensor<1x3x6xf32>
  %y = linalg.conv_1d_ncw_fcw ins(%x, %w : tensor<1x2x8xf32>, tensor<3x2x3xf32>) outs(%z : tensor<1x3x6xf32>) -> tensor<1x3x6xf32>
  return %y : tensor<1x3x6xf32>
}

// -----

// CHECK-LABEL: @every_other_row
// CHECK: unfused = "its rows are not rows of the stored matrix"
func.func @every_other_row(%x: tensor<2x2xf32>, %w: tensor<4x2xf32> {diecast.param = "w"}) -> tensor<2x2xf32> {
  %z = arith.constant dense<0.0> : tensor<2x2xf32>
  %s = tensor.extract_slice %w[0, 0] [2, 2] [2, 1] : tensor<4x2xf32> to tensor<2x2xf32>
  %y = linalg.matmul ins(%x, %s : tensor<2x2xf32>, tensor<2x2xf32>) outs(%z : tensor<2x2xf32>) -> tensor<2x2xf32>
  return %y : tensor<2x2xf32>
}

// -----

// Each batch has a matrix of its own.

// CHECK-LABEL: func.func @batched(
// CHECK: diecast.cast weight {{.*}}unfused = "its contraction is not one plain matrix product"
!b = tensor<2x2x2xf32>
func.func @batched(%x: !b, %w: !b {diecast.param = "w"}) -> !b {
  %z = arith.constant dense<0.0> : !b
  %y = linalg.batch_matmul ins(%x, %w : !b, !b) outs(%z : !b) -> !b
  return %y : !b
}

// -----

// A loop that is called a reduction, but sums nothing.

// CHECK-LABEL: func.func @no_sum(
// CHECK: diecast.cast weight {{.*}}unfused = "its contraction is not one plain matrix product"
!t = tensor<4x4xf32>
func.func @no_sum(%x: tensor<4xf32>, %w: tensor<4xf32> {diecast.param = "w"}) -> !t {
  %z = arith.constant dense<0.0> : !t
  %y = linalg.generic {indexing_maps = [affine_map<(m, n) -> (m)>, affine_map<(m, n) -> (n)>, affine_map<(m, n) -> (m, n)>],
                       iterator_types = ["parallel", "reduction"]} ins(%x, %w : tensor<4xf32>, tensor<4xf32>) outs(%z : !t) {
  ^bb0(%a: f32, %b: f32, %sum: f32):
    %r = math.fma %a, %b, %sum : f32
    linalg.yield %r : f32
  } -> !t
  return %y : !t
}

// -----

// The weight, not the input, slides.

// CHECK-LABEL: func.func @sliding(
// CHECK: diecast.cast weight {{.*}}unfused = "strides cannot describe how it is read: it is empty, slides, or is reshaped across a transpose or a slice"
func.func @sliding(%x: tensor<3xf32>, %w: tensor<8xf32> {diecast.param = "w"}) -> tensor<6xf32> {
  %z = arith.constant dense<0.0> : tensor<6xf32>
  %y = linalg.conv_1d ins(%w, %x : tensor<8xf32>, tensor<3xf32>) outs(%z : tensor<6xf32>) -> tensor<6xf32>
  return %y : tensor<6xf32>
}

// -----

// CHECK-LABEL: func.func @empty(
// CHECK: unfused = "strides cannot describe
!t = tensor<4x4xf32>
func.func @empty(%x: tensor<4x0xf32>, %w: tensor<0x4xf32> {diecast.param = "w"}) -> !t {
  %z = arith.constant dense<0.0> : !t
  %y = linalg.matmul ins(%x, %w : tensor<4x0xf32>, tensor<0x4xf32>) outs(%z : !t) -> !t
  return %y : !t
}

// -----

// CHECK-LABEL: func.func @reshaped_slice(
// CHECK: unfused = "strides cannot describe
!t = tensor<4x4xf32>
func.func @reshaped_slice(%x: !t, %w: tensor<2x4x4xf32> {diecast.param = "w"}) -> !t {
  %z = arith.constant dense<0.0> : !t
  %half = tensor.extract_slice %w[0, 0, 0] [2, 2, 4] [1, 1, 1] : tensor<2x4x4xf32> to tensor<2x2x4xf32>
  %rows = tensor.collapse_shape %half [[0, 1], [2]] : tensor<2x2x4xf32> into !t
  %y = linalg.matmul ins(%x, %rows : !t, !t) outs(%z : !t) -> !t
  return %y : !t
}

// -----

// CHECK-LABEL: func.func @unknown_split(
// CHECK: unfused = "strides cannot describe
!t = tensor<4x4xf32>
func.func @unknown_split(%x: !t, %w: tensor<16xf32> {diecast.param = "w"}) -> !t {
  %z = arith.constant dense<0.0> : !t
  %n = arith.constant 4 : index
  %hidden = tensor.cast %w : tensor<16xf32> to tensor<?xf32>
  %rows = tensor.expand_shape %hidden [[0, 1]] output_shape [%n, %n] : tensor<?xf32> into tensor<?x?xf32>
  %y = linalg.matmul ins(%x, %rows : !t, tensor<?x?xf32>) outs(%z : !t) -> !t
  return %y : !t
}

// -----

// CHECK-LABEL: func.func @repeated_rows(
// CHECK: unfused = "strides cannot describe
!t = tensor<4x4xf32>
func.func @repeated_rows(%x: tensor<4x?xf32>, %w: !t {diecast.param = "w"}, %like: tensor<?x4x4xf32>) -> !t {
  %z = arith.constant dense<0.0> : !t
  %all = linalg.broadcast ins(%w : !t) outs(%like : tensor<?x4x4xf32>) dimensions = [0]
  %rows = tensor.collapse_shape %all [[0, 1], [2]] : tensor<?x4x4xf32> into tensor<?x4xf32>
  %y = linalg.matmul ins(%x, %rows : tensor<4x?xf32>, tensor<?x4xf32>) outs(%z : !t) -> !t
  return %y : !t
}

// -----

// The output features lie on both sides of the summed axis.

// CHECK-LABEL: func.func @split_features(
// CHECK: diecast.cast weight {{.*}}unfused = "its rows are not rows of the stored matrix"
func.func @split_features(%x: tensor<5x3xf32>, %w: tensor<2x3x4xf32> {diecast.param = "w"}) -> tensor<5x2x4xf32> {
  %z = arith.constant dense<0.0> : tensor<5x2x4xf32>
  %y = linalg.contract indexing_maps = [affine_map<(m, g, e, k) -> (m, k)>, affine_map<(m, g, e, k) -> (g, k, e)>, affine_map<(m, g, e, k) -> (m, g, e)>]
      ins(%x, %w : tensor<5x3xf32>, tensor<2x3x4xf32>) outs(%z : tensor<5x2x4xf32>) -> tensor<5x2x4xf32>
  return %y : tensor<5x2x4xf32>
}

// -----

// CHECK-LABEL: func.func @two_weights(
// CHECK: diecast.cast weight {{.*}}unfused = "the other operand of its contraction is a weight too"
// CHECK: diecast.fused_gemm
!t = tensor<4x4xf32>
func.func @two_weights(%a: !t {diecast.param = "a"}, %b: !t {diecast.param = "b"}) -> !t {
  %z = arith.constant dense<0.0> : !t
  %y = linalg.matmul ins(%a, %b : !t, !t) outs(%z : !t) -> !t
  return %y : !t
}

// -----

// CHECK-LABEL: func.func @narrowed(
// CHECK: diecast.cast weight {{.*}}unfused = "the model converts it to a dtype other than its compute"
!t = tensor<4x4xf32>
func.func @narrowed(%x: !t, %w: !t {diecast.param = "w"}) -> !t {
  %z = arith.constant dense<0.0> : !t
  %narrow = arith.truncf %w : !t to tensor<4x4xf16>
  %wide = arith.extf %narrow : tensor<4x4xf16> to !t
  %y = linalg.matmul ins(%x, %wide : !t, !t) outs(%z : !t) -> !t
  return %y : !t
}

// -----

// CHECK-LABEL: func.func @loop(
// CHECK: diecast.cast weight {{.*}}unfused = "it is used inside control flow"
!t = tensor<4x4xf32>
func.func @loop(%x: !t, %w: !t {diecast.param = "w"}) -> !t {
  %z = arith.constant dense<0.0> : !t
  %one = arith.constant 1 : index
  %many = arith.constant 1000 : index
  %y = scf.for %i = %one to %many step %one iter_args(%h = %x) -> !t {
    %0 = linalg.matmul ins(%h, %w : !t, !t) outs(%z : !t) -> !t
    scf.yield %0 : !t
  }
  return %y : !t
}
