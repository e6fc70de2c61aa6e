// Generates kernels for the steps that a CPU's runtime does by itself.

#ifndef DIECAST_CONVERSION_TOGPU_STEPS_H
#define DIECAST_CONVERSION_TOGPU_STEPS_H

#include "ToGPU/Emit/TargetInfo.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"

namespace diecast {

/// Rewrites each GEMM, matmul, cast and lookup as a launch, and takes
/// elementwise dispatches into the epilogues of the first two. The functions of
/// such dispatches are left behind, perhaps unused.
///
/// Each kernel is an `llvm.func` in `kernels`, marked as an entry point. Its
/// body may hold ops of arith, math, scf, llvm and the target's dialect, and
/// `diecast.round` of scalars.
mlir::LogicalResult lowerSteps(llvm::ArrayRef<mlir::func::FuncOp> entries,
                               mlir::gpu::GPUModuleOp kernels,
                               const emit::TargetInfo &target);

} // namespace diecast

#endif // DIECAST_CONVERSION_TOGPU_STEPS_H
