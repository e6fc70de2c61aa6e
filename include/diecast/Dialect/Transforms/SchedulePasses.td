// The passes that make a schedule of dispatches. Passes.td includes this.
//
// The pipeline `diecast-schedule` runs the passes from here to `diecast-outline`.
// Each has a row in lib/Dialect/Analysis/ScheduleOrder.cpp.

def InsertGuardsPass : Diecast_Pass<"diecast-insert-guards"> {
  let summary = "Assert what ops assume about sizes and indices";
  let description = [{
    Needs `diecast-shard` or `diecast-fuse`, and is the first pass of the pipeline
    `diecast-schedule`. Adds the checks that keep every access in bounds and every
    divisor from being zero. So that it sees all of them, picks of experts that
    did not fuse become generics, and affine ops become `arith`. Scopes move into
    locations, from which a failed check names its module.

    ```mlir
    %same = arith.cmpi eq, %n, %m : index
    cf.assert %same, "tensors that must have the same size differ"
    ```
  }];
}

def UnrollLoopsPass : Diecast_Pass<"diecast-unroll-loops"> {
  let summary = "Make steps of the ops in short loops over large tensors";
  let description = [{
    Needs `diecast-insert-guards`, and is optional. A loop is one kernel, which runs
    on one block of a GPU or one thread of a CPU. This unrolls a loop of at most 256
    known trips if one of its ops has a dynamic shape or 16,384 iterations, so that
    each op gets the whole processor. A loop stays if data decide a size in it.

    ```mlir
    %first = linalg.exp ins(%x : tensor<?xf32>) ...
    %second = linalg.exp ins(%first : tensor<?xf32>) ...
    ```
  }];
}

def RoundInputsPass : Diecast_Pass<"diecast-round-inputs"> {
  let summary = "Round a fused GEMM's input ahead of the product";
  let description = [{
    Needs `diecast-insert-guards`, and is optional for a CPU. A GPU's kernels read
    their input in the compute dtype, and this rounding can fuse with its producer.

    ```mlir
    %a = diecast.round %x : tensor<4x32xf32> -> tensor<4x32xbf16>
    %y = diecast.fused_gemm %a, %g axis 1 offsets [0, 0] compute bf16 ...
    ```
  }];
}

def HoistRoundingsPass : Diecast_Pass<"diecast-hoist-roundings"> {
  let summary = "Narrow a tensor ahead of its reshapes";
  let description = [{
    Needs `diecast-insert-guards`, and is optional. Fusion stops at a reshape, so a
    rounding behind one would be a kernel of its own. Also erases unused ops.

    ```mlir
    %a = diecast.round %x : tensor<4x8xf32> -> tensor<4x8xbf16>
    %b = tensor.collapse_shape %a [[0, 1]] : tensor<4x8xbf16> into tensor<32xbf16>
    ```
  }];
}

def FormAttentionPass : Diecast_Pass<"diecast-form-attention"> {
  let summary = "Make one step of two products and the softmax between them";
  let description = [{
    Needs `diecast-insert-guards`, and is optional; run it before
    `diecast-form-matmuls`. The step takes in a scale, a mask, and the transposes,
    repeated heads and roundings of its operands. Attention whose scores or
    probabilities have another reader stays as it is.

    ```mlir
    %y = diecast.attention %q, %k, %v layouts ["qd", "kd", "ke", "qe"] scale 0.25 compute f32 scores f32 into %e : ...
    ```
  }];
  let options = [
    Option<"anyDepth", "any-depth", "bool", "false",
           "Also take depths that are dynamic or above 256, as only a CPU can">,
  ];
}

def FormUpdatesPass : Diecast_Pass<"diecast-form-updates"> {
  let summary = "Find the updates of states that can work in place";
  let description = [{
    Needs `diecast-insert-guards`, and is optional. A `tensor.insert_slice` that
    gives a state's new value becomes a `diecast.update`, if it replaces a stretch
    of one axis at an offset that is known before a run.

    ```mlir
    %n = diecast.update %k into %cache axis 0 at %past : tensor<?x32xbf16> into tensor<?x32xbf16>
    ```
  }];
}

def FormMatmulsPass : Diecast_Pass<"diecast-form-matmuls"> {
  let summary = "Hand products of plain tensors to the tuned kernels";
  let description = [{
    Needs `diecast-insert-guards`, and is optional. A contraction along one axis
    that starts from zero becomes a `diecast.matmul`, which reads through
    transposes and broadcasts. A gradient is written in its parameter's order and
    its reduce dtype.

    ```mlir
    %s = diecast.matmul %a, %b axis 1 into %e : tensor<4x8xf32>, tensor<2x8xf32> -> tensor<4x2xf32>
    ```
  }];
  let options = [
    Option<"transposed", "transposed", "bool", "false",
           "In a training step, also form diecast.transposed_matmul, which only a CPU has">,
  ];
}

def ConvertToGenericsPass : Diecast_Pass<"diecast-convert-to-generics"> {
  let summary = "Rewrite data movement and named ops as generics";
  let description = [{
    Needs `diecast-insert-guards`. Slices, concatenations and pads become generics
    that read by index. Softmaxes, elementwise ops on tensors, and named ops other
    than fills become generics too. An empty tensor that is read becomes zeros.

    ```mlir
    %slice = linalg.generic ... outs(%e : tensor<2xf32>) {
      %i = linalg.index 0 : index
      %j = arith.addi %i, %c1 : index
      %v = tensor.extract %x[%j] : tensor<4xf32>
      linalg.yield %v : f32
    }
    ```
  }];
}

def WidenLongSumsPass : Diecast_Pass<"diecast-widen-long-sums"> {
  let summary = "Accumulate long sums in fp64";
  let description = [{
    Needs `diecast-convert-to-generics`. An fp32 sum that may have more than 4096
    terms, or 16384 in a contraction, gets an fp64 accumulator and is rounded once
    at its end. A sum whose running value is read stays as it is.

    ```mlir
    ^bb0(%term: f32, %sum: f64):
      %wide = arith.extf %term : f32 to f64
      %next = arith.addf %sum, %wide : f64
    ```
  }];
}

def PinRoundingsPass : Diecast_Pass<"diecast-pin-roundings"> {
  let summary = "Turn the graph's casts into roundings that cannot fold away";
  let description = [{
    Needs `diecast-widen-long-sums`. Once fusion has made them neighbours, upstream
    may cancel a narrowing and a widening. Casts between fp32, bf16 and fp16
    therefore become `diecast.round`, and other casts lose their fast-math flags.

    ```mlir
    %a = diecast.round %x : f32 -> bf16
    ```
  }];
}

def SimplifyPass : Diecast_Pass<"diecast-simplify"> {
  let summary = "Fold the arithmetic on sizes, and merge equal ops";
  let description = [{
    Needs `diecast-pin-roundings`. Expresses sizes in `arith` ops on the dimensions
    of the inputs, which the runtime can evaluate. Merges equal ops, and erases
    assertions that always hold or that repeat an earlier one. What a backward pass
    computes again is not merged with the forward pass, unless it is only a copy.

    ```mlir
    %n = tensor.dim %result, %c0 : tensor<?xf32>
    ```

    becomes

    ```mlir
    %n = tensor.dim %input, %c0 : tensor<?xf32>
    ```
  }];
}

def FuseElementwisePass : Diecast_Pass<"diecast-fuse-elementwise"> {
  let summary = "Fuse elementwise producers into the generics that read them";
  let description = [{
    Needs `diecast-simplify`, and is optional. A producer fuses into its only
    reader, and a cheap one into each reader, even one that reads it by index or
    through a reshape of axes of size 1. Constants and fills become scalars. A
    producer with an assertion stays apart.

    ```mlir
    ^bb0(%a: f32, %b: f32, %out: f32):
      %sum = arith.addf %a, %b : f32
      %y = math.exp %sum : f32
    ```
  }];
}

def RemoveCopiesPass : Diecast_Pass<"diecast-remove-copies"> {
  let summary = "Remove the copies that a reshape or the step before can stand for";
  let description = [{
    Needs `diecast-simplify`, and is optional. A copy that moves only axes of size
    1 becomes a reshape. A fused GEMM writes the dtype that a copy would round its
    result to, and attention writes the order of axes that a copy would give it.

    ```mlir
    %y = diecast.fused_gemm %x, %g ... output bf16 into %e : ... -> tensor<4x64xbf16>
    ```
  }];
}

def SimplifyMasksPass : Diecast_Pass<"diecast-simplify-masks"> {
  let summary = "Turn causal masks and sliding windows into attention's bounds";
  let description = [{
    Needs `diecast-simplify`, and is optional. It reads one generic for each mask,
    so run it after `diecast-fuse-elementwise`. Comparisons of a key's position
    with its query's become a shift and a window, and the rest of the mask keeps
    only the axes on which it depends. If a mask changes, elementwise ops are fused
    and copies removed again.

    ```mlir
    %y = diecast.attention %q, %k, %v ... causal shift(%past) window(%c128) into %e : ...
    ```
  }];
}

def OutlinePass : Diecast_Pass<"diecast-outline"> {
  let summary = "Move each computation into a kernel function";
  let description = [{
    Needs `diecast-simplify`, and is the last pass of the pipeline
    `diecast-schedule`, whose name it leaves as the stage. Equal kernels are shared.
    What stays in the entry function is a list of steps, with the arithmetic on
    sizes that they need. A shape that depends on data is an error.

    ```mlir
    %y = diecast.dispatch @kernel0(%x : tensor<?x64xf32>) into(%e) -> tensor<?x64xf32>
    ```
  }];
}

def MergeGemmsPass : Diecast_Pass<"diecast-merge-gemms"> {
  let summary = "Make one step of the fused GEMMs that share an input, and their epilogue";
  let description = [{
    Needs `diecast-schedule`, and is optional. One or two products whose only
    reader is an elementwise dispatch, such as a gate's activation or a residual's
    sum, become a `diecast.merged_gemm` with that as its epilogue. Up to three of
    the rest that share an input, such as q, k and v, then merge too. Each product
    keeps its roundings.

    ```mlir
    %q, %k, %v = diecast.merged_gemm -> tensor<?x64xbf16>, tensor<?x32xbf16>, tensor<?x32xbf16> { ... }
    ```
  }];
}

def MergeDispatchesPass : Diecast_Pass<"diecast-merge-dispatches"> {
  let summary = "Make one kernel of a norm, and of neighbouring loop nests";
  let description = [{
    Needs `diecast-schedule`, and is optional; run it after `diecast-merge-gemms`.
    A reduction of rows and the loop nests that go on with the same rows, as in a
    norm or a softmax, become one kernel that finishes a row at a time. So do
    neighbouring elementwise nests that do not depend on each other, such as RoPE
    on queries and on keys.

    ```mlir
    %sums, %scales, %y = diecast.dispatch @kernel1_2_3(%x, %w : ...) into(%e0, %e1, %e2) -> ...
    ```
  }];
}
