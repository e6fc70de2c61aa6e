// Checks that a front end's IR is something that Diecast compiles.

#ifndef DIECAST_LIB_DIALECT_TRANSFORMS_IMPORT_INPUTCHECK_H
#define DIECAST_LIB_DIALECT_TRANSFORMS_IMPORT_INPUTCHECK_H

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace diecast {

/// Finds the entry function: the one called `name`, or else the only public
/// one. Inlines its calls, and fails with an error at anything unsupported.
mlir::FailureOr<mlir::func::FuncOp> openEntry(mlir::ModuleOp module,
                                              llvm::StringRef name);

/// Fails with an error at an op or a type that Diecast's own back end cannot
/// run. The casting passes and the upstream lowering let those through.
mlir::LogicalResult checkRunnable(mlir::func::FuncOp entry);

} // namespace diecast

#endif // DIECAST_LIB_DIALECT_TRANSFORMS_IMPORT_INPUTCHECK_H
