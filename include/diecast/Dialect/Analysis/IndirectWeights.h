// Finds the matrices that reach a product, but are no weights to a policy.

#ifndef DIECAST_DIALECT_ANALYSIS_INDIRECTWEIGHTS_H
#define DIECAST_DIALECT_ANALYSIS_INDIRECTWEIGHTS_H

#include "diecast/Dialect/Analysis/Attention.h"

namespace diecast {

/// Whether `op` is of a dialect whose ops Diecast knows nothing of, or is a
/// call that was not inlined.
bool isForeign(mlir::Operation *op);

/// The float matrices from which a product's operand is computed without any
/// activation, in any region. Each is a `diecast.use` of another kind, a
/// constant, a foreign op's result, or an argument that nothing names. With
/// each comes the op that multiplies by it, or that Diecast cannot read.
llvm::MapVector<mlir::Value, mlir::Operation *>
findIndirectWeights(mlir::func::FuncOp entry,
                    llvm::ArrayRef<Attention> attentions);

} // namespace diecast

#endif // DIECAST_DIALECT_ANALYSIS_INDIRECTWEIGHTS_H
