// The required passes alone make a schedule that lowers.

// DEFINE: %{required} = --diecast-insert-guards --diecast-convert-to-generics --diecast-widen-long-sums \
// DEFINE:   --diecast-pin-roundings --diecast-simplify
// RUN: diecast-opt %s %{required} --diecast-outline --diecast-lower-to-cpu | FileCheck %s
// CHECK: cf.assert {{.*}} "tensors that must have the same size differ"
// CHECK: diecast.dispatch @kernels::@kernel0
// CHECK: diecast.dispatch @kernels::@kernel1

// Any other order names what is missing.

// RUN: not diecast-opt %s --diecast-outline 2>&1 | FileCheck %s --check-prefix=OUTLINE
// OUTLINE: error: diecast-outline needs the result of diecast-simplify, but this IR comes from diecast-fuse; it lacks diecast-insert-guards, diecast-convert-to-generics, diecast-widen-long-sums, diecast-pin-roundings, diecast-simplify{{$}}

// RUN: not diecast-opt %s --diecast-lower-to-cpu 2>&1 | FileCheck %s --check-prefix=UNGUARDED
// UNGUARDED: error: diecast-lower-to-cpu needs the result of diecast-schedule, {{.*}}; it lacks diecast-insert-guards, {{.*}}, diecast-outline{{$}}

// RUN: not diecast-opt %s %{required} --diecast-lower-to-gpu 2>&1 | FileCheck %s --check-prefix=WHOLE
// WHOLE: error: diecast-lower-to-gpu needs the result of diecast-schedule, {{.*}}; it lacks diecast-outline{{$}}

// RUN: not diecast-opt %s --diecast-insert-guards --diecast-convert-to-generics --diecast-widen-long-sums \
// RUN:   --diecast-fuse-elementwise 2>&1 | FileCheck %s --check-prefix=UNPINNED
// UNPINNED: error: diecast-fuse-elementwise needs {{.*}}; it lacks diecast-pin-roundings, diecast-simplify{{$}}

// A pass that comes too late lacks nothing.

// RUN: not diecast-opt %s %{required} --diecast-form-matmuls 2>&1 | FileCheck %s --check-prefix=LATE
// LATE: error: diecast-form-matmuls needs the result of diecast-insert-guards, but this IR comes from diecast-simplify{{$}}

// RUN: not diecast-opt %s --diecast-shard 2>&1 | FileCheck %s --check-prefix=EARLIER
// EARLIER: error: diecast-shard needs {{.*}}, but this IR comes from diecast-fuse{{$}}

// The merges come after the whole pipeline.

// RUN: not diecast-opt %s --diecast-merge-dispatches 2>&1 | FileCheck %s --check-prefix=MERGE
// MERGE: error: diecast-merge-dispatches needs the result of diecast-schedule, {{.*}}; it lacks diecast-insert-guards

// The options of the pipeline reach its passes.

// RUN: diecast-opt %s --diecast-schedule="round-inputs cpu-steps" --dump-pass-pipeline -o /dev/null 2>&1 \
// RUN:   | FileCheck %s --check-prefix=OPTIONS
// OPTIONS: diecast-round-inputs
// OPTIONS: diecast-form-attention{any-depth=true}
// OPTIONS: diecast-form-matmuls{transposed=true}

func.func @f(%x: tensor<?xf32>, %y: tensor<?xf32>) -> tensor<?xf32> attributes {diecast.stage = "diecast-fuse"} {
  %sum = linalg.add ins(%x, %y : tensor<?xf32>, tensor<?xf32>) outs(%x : tensor<?xf32>) -> tensor<?xf32>
  %twice = tensor.concat dim(0) %sum, %sum : (tensor<?xf32>, tensor<?xf32>) -> tensor<?xf32>
  return %twice : tensor<?xf32>
}
