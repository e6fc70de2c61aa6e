// Chooses the functions to compile, and makes each stand alone.

#ifndef DIECAST_LIB_DIALECT_TRANSFORMS_IMPORT_ENTRIES_H
#define DIECAST_LIB_DIALECT_TRANSFORMS_IMPORT_ENTRIES_H

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace diecast {

/// The functions that `list` names, with commas between them, or else the
/// public ones that are not compiled yet. They come in the module's order, with
/// their calls inlined, unless the callee is recursive or is not one block.
/// Fails with an error if one is compiled already, or is still called
/// afterwards.
mlir::FailureOr<llvm::SmallVector<mlir::func::FuncOp>>
openEntries(mlir::ModuleOp module, llvm::StringRef list);

} // namespace diecast

#endif // DIECAST_LIB_DIALECT_TRANSFORMS_IMPORT_ENTRIES_H
