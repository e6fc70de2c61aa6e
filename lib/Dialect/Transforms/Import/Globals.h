// Makes parameters of the ml_program globals that entry functions load.

#ifndef DIECAST_LIB_DIALECT_TRANSFORMS_IMPORT_GLOBALS_H
#define DIECAST_LIB_DIALECT_TRANSFORMS_IMPORT_GLOBALS_H

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace diecast {

/// Replaces each load of a global that never changes by an argument with the
/// global's name and values, or by a constant if no policy should reach it.
/// Erases the private globals that nothing refers to afterwards.
void liftGlobals(llvm::ArrayRef<mlir::func::FuncOp> entries);

} // namespace diecast

#endif // DIECAST_LIB_DIALECT_TRANSFORMS_IMPORT_GLOBALS_H
