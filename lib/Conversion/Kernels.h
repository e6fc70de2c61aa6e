// The steps of a kernel's lowering that every target shares.

#ifndef DIECAST_CONVERSION_KERNELS_H
#define DIECAST_CONVERSION_KERNELS_H

#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Pass/PassManager.h"

namespace diecast {

/// Fails with an error unless each kernel that `entries` dispatch is a function
/// on tensors, as the functions below expect.
mlir::LogicalResult checkKernels(llvm::ArrayRef<mlir::func::FuncOp> entries);

/// Copies the functions that `entries` dispatch into `kernels`, and returns the
/// copies. They take memrefs, and write their results into their destinations.
mlir::FailureOr<llvm::SmallVector<mlir::func::FuncOp>>
bufferizeKernels(llvm::ArrayRef<mlir::func::FuncOp> entries,
                 mlir::ModuleOp kernels);

/// The functions that `entries` dispatch, epilogues too, each once.
llvm::SmallVector<mlir::func::FuncOp>
listKernels(llvm::ArrayRef<mlir::func::FuncOp> entries);

/// Replaces `op` by `scf.for` loops, and returns them from the outermost.
llvm::SmallVector<mlir::Operation *, 4> lowerToLoops(mlir::linalg::LinalgOp op);

/// Cleans up after bufferisation.
mlir::OpPassManager buildTidying();

/// Leaves branches in place of loops, and only ops that LLVM's dialect has.
mlir::OpPassManager buildFlattening();

/// Replaces an assertion by a branch, and leaves `b` in the new, empty block
/// that a failure leads to.
void branchOnFailure(mlir::ImplicitLocOpBuilder &b, mlir::cf::AssertOp check);

/// Fails with an error if an op is left that has no lowering for `processor`,
/// which runs the ops of LLVM's dialect and of `dialect`.
mlir::LogicalResult checkLowered(mlir::ModuleOp kernels,
                                 llvm::StringRef processor,
                                 llvm::StringRef dialect = "");

/// Hides a lowered kernel behind a new function of `type`, which takes its
/// name, and leaves `b` in that function's empty block.
mlir::LLVM::LLVMFuncOp openWrapper(mlir::ImplicitLocOpBuilder &b,
                                   mlir::LLVM::LLVMFuncOp kernel,
                                   mlir::LLVM::LLVMFunctionType type);

/// The lowered arguments for memrefs and sizes of `types`. A dynamic dimension
/// is one more size.
llvm::SmallVector<mlir::Value>
describeArguments(mlir::ImplicitLocOpBuilder &b, mlir::TypeRange types,
                  llvm::function_ref<mlir::Value()> takeBuffer,
                  llvm::function_ref<mlir::Value()> takeSize);

} // namespace diecast

#endif // DIECAST_CONVERSION_KERNELS_H
