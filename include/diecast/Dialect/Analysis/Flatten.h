// Tensors as one axis, and the ops that see no difference.

#ifndef DIECAST_DIALECT_ANALYSIS_FLATTEN_H
#define DIECAST_DIALECT_ANALYSIS_FLATTEN_H

#include "mlir/Dialect/Linalg/IR/Linalg.h"

namespace diecast {

/// Whether `op` goes once through each of its operands, all in row-major order.
/// Their shapes can differ in axes of size 1, and none has rank 0.
bool keepsOrder(mlir::linalg::LinalgOp op);

/// If `op` is a reshape that only adds or drops axes of size 1, the map from
/// the indices of its result to those of its source. Otherwise null.
mlir::AffineMap getUnitReshapeMap(mlir::Operation *op);

/// The value at the start of the reshapes that lead to `value`.
mlir::Value skipReshapes(mlir::Value value);

/// `tensor` with one dynamic axis.
mlir::Value flatten(mlir::OpBuilder &builder, mlir::Value tensor);

/// `flat` with the shape of `like`.
mlir::Value unflatten(mlir::OpBuilder &builder, mlir::Value flat,
                      mlir::Value like);

} // namespace diecast

#endif // DIECAST_DIALECT_ANALYSIS_FLATTEN_H
