// Rewrites attention as launches of generated kernels.

#ifndef DIECAST_CONVERSION_TOGPU_ATTENTION_LOWERING_H
#define DIECAST_CONVERSION_TOGPU_ATTENTION_LOWERING_H

#include "ToGPU/Emit/TargetInfo.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"

namespace diecast {

/// Makes one launch of each `diecast.attention`, with kernels like those of
/// `lowerSteps`. Fails with an error at depths that no kernel takes.
mlir::LogicalResult lowerAttentions(llvm::ArrayRef<mlir::func::FuncOp> entries,
                                    mlir::gpu::GPUModuleOp kernels,
                                    const emit::TargetInfo &target);

} // namespace diecast

#endif // DIECAST_CONVERSION_TOGPU_ATTENTION_LOWERING_H
