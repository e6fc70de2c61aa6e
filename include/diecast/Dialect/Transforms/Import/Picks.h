// Between the loops that pick matrices from a stack, and diecast.pick.

#ifndef DIECAST_DIALECT_TRANSFORMS_IMPORT_PICKS_H
#define DIECAST_DIALECT_TRANSFORMS_IMPORT_PICKS_H

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace diecast {

/// Makes a pick of each generic that copies matrices of a parameter for a
/// contraction alone. The parameter is then that contraction's weight.
void formPicks(mlir::func::FuncOp entry);

/// Turns the picks that did not fuse back into generics.
void expandPicks(mlir::func::FuncOp entry);

} // namespace diecast

#endif // DIECAST_DIALECT_TRANSFORMS_IMPORT_PICKS_H
