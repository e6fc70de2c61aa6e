// RUN: diecast-opt %s --load-dialect-plugin=%host --split-input-file --verify-diagnostics \
// RUN:   --diecast-shard --diecast-fuse | FileCheck %s
// RUN: not diecast-opt %s --load-dialect-plugin=%host --split-input-file --diecast-lower-to-linalg 2>&1 \
// RUN:   | FileCheck %s --check-prefix=UPSTREAM

// A host's op that decodes a stored parameter reads it whole, while its gather
// is held.

// CHECK: %[[TOKEN:.*]] = diecast.gather_start "." %arg1
// CHECK-NEXT: %[[WHOLE:.*]] = diecast.gather_wait %[[TOKEN]]
// CHECK-NEXT: "host.decode"(%arg0, %[[WHOLE]])
// CHECK-NEXT: diecast.release %[[TOKEN]]
// UPSTREAM: error: the upstream lowering cannot give 'w' to 'host.decode'
!t = tensor<4xf32>
!w = !diecast.stored<4, bf16>
diecast.param @w : !t channels [] storage<bf16> gather<bf16> reduce<fp32> wire<bf16>
func.func @f(%x: !t, %w: !w {diecast.param = @w}) -> !t attributes {diecast.stage = "diecast-layerwise-cast"} {
  %y = "host.decode"(%x, %w) {reads = !w} : (!t, !w) -> !t
  return %y : !t
}

// -----

// It gets the gather format, which it must be able to read too.

!t = tensor<4xf32>
!w = !diecast.stored<4, fp32>
diecast.param @w : !t channels [] storage<fp32> gather<bf16> reduce<fp32> wire<bf16>
func.func @f(%w: !w {diecast.param = @w}) -> !t attributes {diecast.stage = "diecast-layerwise-cast"} {
  // expected-error @+1 {{'host.decode' op cannot read '!diecast.stored<4, bf16>'; store and gather the parameter in a format that it can}}
  %y = "host.decode"(%w) {reads = !w} : (!w) -> !t
  return %y : !t
}
