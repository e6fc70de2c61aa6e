// Finds what reads a tensor, and tells what kind of reader it is.

#ifndef DIECAST_DIALECT_ANALYSIS_CONSUMERS_H
#define DIECAST_DIALECT_ANALYSIS_CONSUMERS_H

#include "mlir/IR/Operation.h"

namespace diecast {

/// The operands that consume `value`, directly or through views.
llvm::SmallVector<mlir::OpOperand *> findConsumers(mlir::Value value);

/// Whether `operand` is one of the two that a contraction multiplies.
bool isFactor(mlir::OpOperand *operand);

/// Whether `op` reads a row that the data choose, as an embedding does.
bool looksUpRows(mlir::Operation *op);

/// Whether `value` is a tensor of floats with two or more axes longer than 1.
bool isFloatMatrix(mlir::Value value);

} // namespace diecast

#endif // DIECAST_DIALECT_ANALYSIS_CONSUMERS_H
