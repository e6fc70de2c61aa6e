// What every GPU kernel does to meet GpuABI.h, whichever code generates it.

#ifndef DIECAST_CONVERSION_TOGPU_EMIT_KERNELABI_H
#define DIECAST_CONVERSION_TOGPU_EMIT_KERNELABI_H

#include "ToGPU/Emit/TargetInfo.h"

namespace diecast {

/// Makes `function` an entry point, with the messages of its `failures`.
void markAsKernel(const emit::TargetInfo &target,
                  mlir::LLVM::LLVMFuncOp function, int64_t threads,
                  llvm::ArrayRef<mlir::Attribute> failures);

/// What Status::failure holds for the message at `position` of a step.
mlir::Value encodeFailure(mlir::ImplicitLocOpBuilder &b, mlir::Value step,
                          int64_t position);

/// Puts that in the Status, unless an earlier failure is there.
void recordFailure(mlir::ImplicitLocOpBuilder &b,
                   const emit::TargetInfo &target, mlir::Value status,
                   mlir::Value step, int64_t position);

} // namespace diecast

#endif // DIECAST_CONVERSION_TOGPU_EMIT_KERNELABI_H
