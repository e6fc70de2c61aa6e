// Checks that a front end's IR is something that Diecast compiles.

#ifndef DIECAST_LIB_DIALECT_TRANSFORMS_IMPORT_INPUTCHECK_H
#define DIECAST_LIB_DIALECT_TRANSFORMS_IMPORT_INPUTCHECK_H

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace diecast {

/// Fails with an error at an annotation or an op that is wrong for any back
/// end. `checkRunnable` has what only Diecast's own cannot run.
mlir::LogicalResult checkInput(mlir::func::FuncOp entry);

/// Fails with an error unless `entries`, and those that were imported before
/// them, say the same of each parameter and buffer that they share.
mlir::LogicalResult
checkSharedParameters(llvm::ArrayRef<mlir::func::FuncOp> entries);

} // namespace diecast

#endif // DIECAST_LIB_DIALECT_TRANSFORMS_IMPORT_INPUTCHECK_H
