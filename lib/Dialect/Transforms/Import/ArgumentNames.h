// Names the arguments that are parameters, in IR that does not say which are.

#ifndef DIECAST_LIB_DIALECT_TRANSFORMS_IMPORT_ARGUMENTNAMES_H
#define DIECAST_LIB_DIALECT_TRANSFORMS_IMPORT_ARGUMENTNAMES_H

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace diecast {

/// Sets `diecast.param` on the arguments that `params`, the option of
/// `diecast-import`, names, and on those whose locations lie in a tree of
/// parameters. Fails with an error at an item of `params` that names nothing.
mlir::LogicalResult nameArguments(llvm::ArrayRef<mlir::func::FuncOp> entries,
                                  llvm::StringRef params);

} // namespace diecast

#endif // DIECAST_LIB_DIALECT_TRANSFORMS_IMPORT_ARGUMENTNAMES_H
