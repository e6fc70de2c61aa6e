// Undoes what upstream's generalisation and fusion do to a product.

#ifndef DIECAST_LIB_DIALECT_TRANSFORMS_IMPORT_UNFUSE_H
#define DIECAST_LIB_DIALECT_TRANSFORMS_IMPORT_UNFUSE_H

#include "mlir/Dialect/Linalg/IR/Linalg.h"

namespace diecast {

/// Makes a generic that only fills its destination a `linalg.fill` again.
void specializeFill(mlir::linalg::GenericOp op);

/// If `op` is a matrix product that also computes its factors, moves those into
/// ops of their own, which leaves it a contraction with other operands.
void splitFactors(mlir::linalg::GenericOp op);

/// If `sum` feeds an elementwise op that begins by adding a value for which
/// `isBias` holds, moves that addition into an op of its own.
void splitBias(mlir::OpOperand &sum,
               llvm::function_ref<bool(mlir::Value)> isBias);

} // namespace diecast

#endif // DIECAST_LIB_DIALECT_TRANSFORMS_IMPORT_UNFUSE_H
