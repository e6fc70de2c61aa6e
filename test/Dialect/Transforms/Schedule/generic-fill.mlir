// RUN: diecast-opt %s --diecast-import --diecast-apply-policy --diecast-layerwise-cast \
// RUN:   --linalg-generalize-named-ops --diecast-shard --diecast-schedule | FileCheck %s

// A product reaches the tuned kernels even if upstream has made its fill a generic.

// CHECK: diecast.matmul %arg0, %arg1 axis 0
!t = tensor<32x32xf32>
func.func @f(%a: !t, %b: !t) -> !t {
  %zeros = arith.constant dense<0.0> : !t
  %y = linalg.matmul ins(%a, %b : !t, !t) outs(%zeros : !t) -> !t
  return %y : !t
}
