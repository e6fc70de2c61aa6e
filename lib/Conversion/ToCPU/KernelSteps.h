// The steps that take one kernel from buffers to a C function.

#ifndef DIECAST_CONVERSION_TOCPU_KERNELSTEPS_H
#define DIECAST_CONVERSION_TOCPU_KERNELSTEPS_H

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"

namespace diecast {

/// Adds the arguments `part` and `parts`, and lowers the linalg ops to loops
/// that do only that part.
void lowerToSharedLoops(mlir::func::FuncOp kernel);

/// Rewrites arithmetic on bf16 and f16 as fp32 arithmetic that rounds after
/// each op, and math functions as code that vectorises or as calls of libm.
void expandArithmetic(mlir::ModuleOp kernels);

/// Makes a kernel without structured control flow return 0, or at the first
/// assertion that fails its number. Returns their messages.
mlir::ArrayAttr returnOnFailure(mlir::func::FuncOp kernel);

/// Retypes bf16 as i16 in lowered kernels, which by then only move it. LLVM
/// would widen and round it at each select and phi, by calls of a library.
void retypeBF16AsBits(mlir::ModuleOp kernels);

/// Gives the lowered kernel, which had `type`, the ABI of a
/// schedule::KernelFunction.
mlir::LLVM::LLVMFuncOp createCFunction(mlir::LLVM::LLVMFuncOp kernel,
                                       mlir::FunctionType type);

} // namespace diecast

#endif // DIECAST_CONVERSION_TOCPU_KERNELSTEPS_H
