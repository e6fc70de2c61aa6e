// Replaces loops whose trips are known by copies of their bodies.

#ifndef DIECAST_LIB_DIALECT_TRANSFORMS_IMPORT_UNROLL_H
#define DIECAST_LIB_DIALECT_TRANSFORMS_IMPORT_UNROLL_H

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace diecast {

/// Unrolls each `scf.for` and `scf.while` that `isWanted`, inner ones first, if
/// its trips follow from constants and the function does not grow too much.
/// Slices and branches that depend on the trip become static. Returns how many
/// loops it unrolled.
int64_t unrollLoops(mlir::func::FuncOp entry,
                    llvm::function_ref<bool(mlir::Operation *)> isWanted);

/// Keeps `op` in the module and the functions of `outer`, which held it.
void inheritPlace(mlir::Operation *outer, mlir::Operation *op);

} // namespace diecast

#endif // DIECAST_LIB_DIALECT_TRANSFORMS_IMPORT_UNROLL_H
