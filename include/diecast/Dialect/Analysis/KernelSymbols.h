// Finds, names and erases the functions that dispatches call.

#ifndef DIECAST_DIALECT_ANALYSIS_KERNELSYMBOLS_H
#define DIECAST_DIALECT_ANALYSIS_KERNELSYMBOLS_H

#include "diecast/Dialect/IR/Dialect.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace diecast {

/// The function on tensors that `op` calls. Null if its kernel is in a nested
/// module, where it is lowered already or only declared.
mlir::func::FuncOp findKernel(DispatchOp op, const mlir::SymbolTable &symbols);

/// The name of an outlined kernel is this and a number.
constexpr llvm::StringLiteral kernelPrefix = "kernel";

/// That number, which kernels that are made from it keep in their own names.
llvm::StringRef getKernelNumber(mlir::func::FuncOp kernel);

/// Erases the private functions among `kernels` that nothing refers to.
void eraseUnusedKernels(mlir::ModuleOp module,
                        llvm::ArrayRef<mlir::func::FuncOp> kernels);

} // namespace diecast

#endif // DIECAST_DIALECT_ANALYSIS_KERNELSYMBOLS_H
