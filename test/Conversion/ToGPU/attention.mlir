// RUN: diecast-opt %s --split-input-file --verify-diagnostics --diecast-lower-to-gpu=target=sm_80 | FileCheck %s

// The row count picks one of two kernels, and layers share them whatever their
// windows. Neither the choice nor the room for partial results reads the keys.

// CHECK-LABEL: func.func @layers
// CHECK: %[[FIRST:.*]]:2 = diecast.launch [@kernels::@attention16_0, @kernels::@attention128_0] {{.*}} (%arg0, %arg1, %arg1 :
// CHECK-NOT: diecast.attention
// CHECK: diecast.launch [@kernels::@attention16_0, @kernels::@attention128_0] {{.*}} (%[[FIRST]]#0, %arg1, %arg1 :
// CHECK-NOT: diecast.launch
// CHECK: llvm.func @attention16_0
// CHECK: nvvm.cp.async.shared.global
// CHECK: nvvm.ldmatrix
// CHECK: nvvm.mma.sync
// CHECK: llvm.nvvm.ex2.approx.ftz
// CHECK: nvvm.mma.sync
// CHECK: llvm.atomicrmw uinc_wrap
// CHECK: llvm.func @attention128_0
// CHECK-NOT: llvm.func
!q = tensor<?x4x16xbf16>
!cache = tensor<?x2x16xbf16>
func.func @layers(%q: !q, %cache: !cache) -> !q attributes {diecast.stage = "diecast-schedule"} {
  %c0 = arith.constant 0 : index
  %near = arith.constant 8 : index
  %far = arith.constant 4096 : index
  %queries = tensor.dim %q, %c0 : !q
  %e = tensor.empty(%queries) : !q
  %0 = diecast.attention %q, %cache, %cache layouts ["qhd", "khd", "khe", "qhe"]
      scale 0.25 compute bf16 scores f32 causal window(%near) into %e : !q, !cache, !cache -> !q
  %1 = diecast.attention %0, %cache, %cache layouts ["qhd", "khd", "khe", "qhe"]
      scale 0.25 compute bf16 scores f32 causal window(%far) into %e : !q, !cache, !cache -> !q
  return %1 : !q
}

// -----

// One query has one kernel, which reads a narrow cache as it is. Each head's
// keys are split eight ways, and fp32 compute uses no tensor core.

// CHECK-LABEL: func.func @decode
// CHECK: %[[BLOCKS:.*]] = arith.constant 24 : index
// CHECK: diecast.launch [@kernels::@attention8_0] blocks(%[[BLOCKS]]) (%arg0, %arg1, %arg1 : {{.*}} -> tensor<1x6x16xf32>, tensor<960xf32>
// CHECK: nvvm.cp.async.shared.global
// CHECK-NOT: nvvm.mma.sync
!q = tensor<1x6x16xf32>
!cache = tensor<1024x3x16xbf16>
func.func @decode(%q: !q, %cache: !cache) -> !q attributes {diecast.stage = "diecast-schedule"} {
  %e = tensor.empty() : !q
  %0 = diecast.attention %q, %cache, %cache layouts ["qhd", "khd", "khe", "qhe"]
      scale 0.25 compute f32 scores f32 into %e : !q, !cache, !cache -> !q
  return %0 : !q
}

// -----

// Sizes that only a run gives are checked before it. Rounded probabilities need
// the total of all keys, so those are not split.

// CHECK-LABEL: func.func @narrow_scores
// CHECK: cf.assert {{.*}} "the sizes of attention's operands do not match"
// CHECK: diecast.launch [@kernels::@attention16_0] {{.*}} -> tensor<1x16xf16>, tensor<0xf32>
// CHECK-NOT: llvm.atomicrmw
!q = tensor<1x16xf16>
!cache = tensor<?x16xf16>
func.func @narrow_scores(%q: !q, %k: !cache, %v: !cache) -> !q attributes {diecast.stage = "diecast-schedule"} {
  %e = tensor.empty() : !q
  %0 = diecast.attention %q, %k, %v layouts ["qd", "kd", "ke", "qe"]
      scale 1.0 compute f16 scores f16 into %e : !q, !cache, !cache -> !q
  return %0 : !q
}

// -----

// fp32 keys and values are rounded as they are read from shared memory, and the queries as they
// are copied there.

// CHECK-LABEL: func.func @wide_cache
// CHECK: llvm.fptrunc {{.*}} : f32 to bf16
// CHECK: nvvm.cp.async.shared.global
// CHECK: llvm.fptrunc {{.*}} : vector<2xf32> to vector<2xbf16>
// CHECK: nvvm.mma.sync
func.func @wide_cache(%q: tensor<1x16xf32>, %kv: tensor<64x16xf32>) -> tensor<1x16xf32>
    attributes {diecast.stage = "diecast-schedule"} {
  %e = tensor.empty() : tensor<1x16xf32>
  %y = diecast.attention %q, %kv, %kv layouts ["qd", "kd", "ke", "qe"]
      scale 0.25 compute bf16 scores f32 into %e : tensor<1x16xf32>, tensor<64x16xf32>, tensor<64x16xf32> -> tensor<1x16xf32>
  return %y : tensor<1x16xf32>
}

// -----

// Rows of 10 bytes cannot be copied asynchronously, and the registers that copy them instead rule
// out the tiles with 32 rows for each warp.

// CHECK-LABEL: func.func @odd_depth
// CHECK: llvm.func @attention128_0({{.*}}diecast.threads = 256
// CHECK-NOT: nvvm.cp.async.shared.global
// CHECK: nvvm.mma.sync
func.func @odd_depth(%q: tensor<32x5xbf16>, %kv: tensor<64x5xbf16>) -> tensor<32x5xbf16>
    attributes {diecast.stage = "diecast-schedule"} {
  %e = tensor.empty() : tensor<32x5xbf16>
  %y = diecast.attention %q, %kv, %kv layouts ["qd", "kd", "ke", "qe"]
      scale 0.25 compute bf16 scores f32 into %e : tensor<32x5xbf16>, tensor<64x5xbf16>, tensor<64x5xbf16> -> tensor<32x5xbf16>
  return %y : tensor<32x5xbf16>
}

// -----

// Deep fp32 heads leave room for only the last tile, one block at a time.

// CHECK-LABEL: func.func @deepest
// CHECK: llvm.func @attention64_0({{.*}}nvvm.minctasm = 1
func.func @deepest(%q: tensor<9x132xf32>, %kv: tensor<8x132xf32>) -> tensor<9x132xf32>
    attributes {diecast.stage = "diecast-schedule"} {
  %e = tensor.empty() : tensor<9x132xf32>
  %y = diecast.attention %q, %kv, %kv layouts ["qd", "kd", "ke", "qe"]
      scale 0.25 compute f32 scores f32 into %e : tensor<9x132xf32>, tensor<8x132xf32>, tensor<8x132xf32> -> tensor<9x132xf32>
  return %y : tensor<9x132xf32>
}
