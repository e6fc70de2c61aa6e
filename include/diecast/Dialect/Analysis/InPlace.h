// Lets the sum of a gradient's terms take the place of one of them.

#ifndef DIECAST_DIALECT_ANALYSIS_INPLACE_H
#define DIECAST_DIALECT_ANALYSIS_INPLACE_H

#include "mlir/IR/Value.h"

namespace diecast {

/// The op that computes `value`, seen through reshapes, if its one use is all
/// that reads that memory. Otherwise null.
mlir::Operation *getUnsharedSource(mlir::Value value);

/// If `op` makes a gradient, element by element, from a product that nothing
/// else reads, makes that product its destination and returns it. Otherwise
/// null.
mlir::Value accumulateInPlace(mlir::Operation *op);

} // namespace diecast

#endif // DIECAST_DIALECT_ANALYSIS_INPLACE_H
