// RUN: diecast-opt %s --diecast-host-pipeline=policy=fp8-inference --allow-unregistered-dialect \
// RUN:   --remarks-filter-missed=diecast-fuse 2>&1 | FileCheck %s

// A host's region may run anywhere, or many times at once, so nothing is launched from it.

// CHECK: remark: [Missed] unfused {{.*}} a region other than that of a sequential scf loop or branch
// CHECK: "host.region"
// CHECK: linalg.matmul
!t = tensor<2x2xf32>
func.func @f(%x: !t, %w: !t {diecast.param = "w"}) -> !t {
  %z = arith.constant dense<0.0> : !t
  %r = "host.region"() ({
    %y = linalg.matmul ins(%x, %w : !t, !t) outs(%z : !t) -> !t
    "host.yield"(%y) : (!t) -> ()
  }) : () -> !t
  return %r : !t
}
