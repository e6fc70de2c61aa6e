// RUN: diecast-opt %s --diecast-import --diecast-apply-policy --diecast-layerwise-cast --diecast-shard --diecast-fuse \
// RUN:   --diecast-schedule --diecast-merge-dispatches | FileCheck %s

// The runtime stops once it has the loss, so no step of that may read its gradient.

// CHECK: %[[LOSS:.*]] = diecast.dispatch @{{.*}}(%arg0 : tensor<f32>) into
// CHECK: diecast.dispatch @{{.*}}%arg1
// CHECK: return %[[LOSS]],
!t = tensor<f32>
func.func @step(%x: !t {diecast.input = "x"}, %seed: !t {diecast.input = "output_grad.loss"})
    -> (!t {diecast.output = "loss"}, !t {diecast.output = "input_grad.x"}) {
  %loss = math.exp %x : !t
  %dx = arith.mulf %seed, %loss : !t
  return %loss, %dx : !t, !t
}
