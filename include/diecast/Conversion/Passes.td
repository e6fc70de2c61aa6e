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
    on one thread. Updates of states stay, for the runtime.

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
