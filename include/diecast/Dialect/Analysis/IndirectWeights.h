// Finds the matrices that reach a contraction, but not through views alone.

#ifndef DIECAST_DIALECT_ANALYSIS_INDIRECTWEIGHTS_H
#define DIECAST_DIALECT_ANALYSIS_INDIRECTWEIGHTS_H

#include "diecast/Dialect/IR/Dialect.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace diecast {

/// The uses of kind `other` from which a contraction's operand is computed
/// without any activation, as by joining, scaling or slicing them.
llvm::DenseSet<mlir::Operation *> findIndirectWeights(mlir::func::FuncOp entry);

} // namespace diecast

#endif // DIECAST_DIALECT_ANALYSIS_INDIRECTWEIGHTS_H
