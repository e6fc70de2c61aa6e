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

/// 1 for a table with a first axis of size 1 before its rows, as TOSA has it.
size_t countBatchAxes(mlir::Value table);

/// Whether it has more than two axes that are not of size 1.
bool isStack(mlir::Value value);

/// Whether such a lookup gives a product whole matrices, as of experts.
bool looksUpFactors(mlir::Operation *lookup);

/// Whether `value` is a tensor of floats with two or more axes longer than 1.
bool isFloatMatrix(mlir::Value value);

} // namespace diecast

#endif // DIECAST_DIALECT_ANALYSIS_CONSUMERS_H
