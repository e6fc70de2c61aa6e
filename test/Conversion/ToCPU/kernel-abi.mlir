// RUN: diecast-opt %s --diecast-pipeline | FileCheck %s

// A kernel allocates nothing, calls no library for bf16 or exp, and reports a
// bad index by its return value.

// CHECK: module @kernels
// CHECK-NOT: {{malloc|abort|llvm.intr.exp|llvm.fptrunc}}
// CHECK: llvm.func @kernel{{[01]}}(%arg0: !llvm.ptr, %arg1: !llvm.ptr, %arg2: i64, %arg3: i64) -> i32 attributes {diecast.failures = ["an index is out of range"]}
// CHECK-NOT: {{malloc|abort|llvm.intr.exp|llvm.fptrunc}}
func.func @f(%x: tensor<?xbf16>, %i: tensor<4xi64>) -> tensor<4xbf16> {
  %y = math.exp %x : tensor<?xbf16>
  %e = tensor.empty() : tensor<4xbf16>
  %r = linalg.map ins(%i : tensor<4xi64>) outs(%e : tensor<4xbf16>) (%id: i64, %out: bf16) {
    %position = arith.index_cast %id : i64 to index
    %v = tensor.extract %y[%position] : tensor<?xbf16>
    linalg.yield %v : bf16
  }
  return %r : tensor<4xbf16>
}
