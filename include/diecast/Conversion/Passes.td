// The passes that lower Diecast's IR to something that runs.

#ifndef DIECAST_CONVERSION_PASSES_TD
#define DIECAST_CONVERSION_PASSES_TD

include "mlir/Pass/PassBase.td"

def LowerToLinalgPass : Pass<"diecast-lower-to-linalg", "::mlir::ModuleOp"> {
  let summary = "Lower to upstream dialects, unfused and unsharded";
  let description = [{
    Needs `diecast-layerwise-cast`, and leaves no op or type of Diecast's. Each
    stored parameter becomes an argument for its data (fp8 as `i8`), followed by
    one for its scales if it has any. Casts and roundings become integer and
    fp32 arithmetic that any back end can compile.

    ```mlir
    func.func @forward(
        %w: tensor<64x32xi8> {diecast.data = "fc.weight", diecast.format = "fp8_e4m3:channel"},
        %s: tensor<64x1xf32> {diecast.scales = "fc.weight"})
    ```
  }];
  let dependentDialects = [
    "::mlir::arith::ArithDialect",
    "::mlir::linalg::LinalgDialect",
    "::mlir::tensor::TensorDialect",
  ];
}

def DecomposePass : Pass<"diecast-decompose", "::mlir::ModuleOp"> {
  let summary = "Rewrite each fused GEMM as a cast and linalg";
  let description = [{
    For a host that generates its own products. It calls the op's
    `AggregatedOpInterface`, as `transform.structured.decompose_interface` does.
    A weight with scales is cast to fp32, since the fused op does not round it
    either. `diecast-lower-to-host` then lowers the casts.

    ```mlir
    %w = diecast.cast weight %g {unit = ""} : !diecast.stored<64x32, fp8_e4m3:channel> -> tensor<64x32xf32>
    %sum = linalg.generic ... ins(%a, %w : tensor<?x32xbf16>, tensor<64x32xf32>)
    ```
  }];
  let dependentDialects = [
    "::mlir::arith::ArithDialect",
    "::mlir::cf::ControlFlowDialect",
    "::mlir::linalg::LinalgDialect",
    "::mlir::tensor::TensorDialect",
  ];
}

def GeneralizeExpansionsPass : Pass<"diecast-generalize-expansions"> {
  let summary = "Rewrite the reshapes that MLIR 22 cannot lower";
  let description = [{
    A model with a dynamic batch and length splits one axis into two dynamic
    ones, on which upstream's `expand-strided-metadata` crashes. Each such
    `tensor.expand_shape` becomes a `tensor.reshape`. It runs on any IR.
  }];
  let dependentDialects = ["::mlir::arith::ArithDialect"];
}

def LowerToHostPass : Pass<"diecast-lower-to-host", "::mlir::ModuleOp"> {
  let summary = "Lower Diecast's ops to upstream's, and leave all others";
  let description = [{
    Needs `diecast-shard` or `diecast-fuse`, on tensors or bufferised, and leaves
    no op or type of Diecast's. A parameter becomes arguments for its data and
    scales in its gather format. Casts, lookups and roundings become linalg.

    A fused GEMM becomes a call of a private function on memrefs. For a GPU that
    holds a `gpu.launch_func` for each tile, and for the CPU a call of the kernels.
    Both need `libDiecastHostRuntime`.

    ```mlir
    scf.if %few {
      gpu.launch_func @diecast_kernels::@gemm16_0 blocks in (...) args(%x : memref<?x32xbf16>, ...)
    }
    ```
  }];
  let options = [
    Option<"target", "target", "std::string", [{"cpu"}],
           "cpu, or a GPU such as sm_80 or sm_90a">,
    Option<"gather", "gather", "std::string", [{"direct"}],
           "With several ranks: direct takes every rank's shards as arguments, and collective gathers this rank's">,
    Option<"grid", "grid", "std::string", [{"ranks"}],
           "The shard.grid of the collectives, which is made if the module lacks it">,
  ];
}

def LowerToCPUPass : Pass<"diecast-lower-to-cpu", "::mlir::ModuleOp"> {
  let summary = "Lower each kernel to a C function in the LLVM dialect";
  let description = [{
    Needs `diecast-schedule`. Moves the kernels into `module @kernels`,
    bufferises them onto their destinations, and splits their parallel loops
    into tiles that threads can share. Dispatches then refer to them there.

    ```mlir
    llvm.func @kernel0(%buffers: !llvm.ptr, %sizes: !llvm.ptr, %part: i64, %parts: i64) -> i32
    ```
  }];
}

def LowerToGPUPass : Pass<"diecast-lower-to-gpu", "::mlir::ModuleOp"> {
  let summary = "Lower every step to launches of kernels in the NVVM dialect";
  let description = [{
    Needs `diecast-schedule`, with `round-inputs` for the fewest kernels.
    Fused and merged GEMMs, matmuls, attention, casts, lookups and dispatches each
    become a `diecast.launch` of functions in `gpu.module @kernels`, whose
    arguments `GpuABI.h` lists. A dispatch of loop nests is spread over the grid,
    and a warp or a block shares each row of a reduction. Any other dispatch runs
    on one block. Updates of states stay, for the runtime.

    ```mlir
    %y = diecast.launch [@kernels::@kernel0] blocks(%n) (%x : tensor<?xf32>) sizes(%m, %m) into(%e) -> tensor<?xf32>
    ```
  }];
  let options = [
    Option<"target", "target", "std::string", [{"sm_80"}],
           "The GPU, such as sm_80 or sm_90a">,
  ];
}

#endif // DIECAST_CONVERSION_PASSES_TD
