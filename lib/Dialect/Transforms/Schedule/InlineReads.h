// Fuses into a generic the producers of what it reads by index.

#ifndef DIECAST_DIALECT_TRANSFORMS_SCHEDULE_INLINEREADS_H
#define DIECAST_DIALECT_TRANSFORMS_SCHEDULE_INLINEREADS_H

#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/IR/PatternMatch.h"

namespace diecast {

/// Whether `op` computes each element of its one result once, from its inputs
/// and its position alone.
bool isElementwise(mlir::linalg::GenericOp op);

/// Whether a generic's body is worth computing again for each use of an
/// element.
bool isCheap(mlir::Operation *producer);

/// Whether a linalg op reads no element of its operand twice.
bool readsEachOnce(mlir::OpOperand &operand);

/// The source of any casts between i64 and index that lead to `value`.
mlir::Value skipIndexCasts(mlir::Value value);

/// A cheap element is computed where it is read, so that slices, concatenations
/// and gathers need no copy of their sources. A check that a loop's index lies
/// within that loop folds away.
void populateInlineReadsPatterns(mlir::RewritePatternSet &patterns);

} // namespace diecast

#endif // DIECAST_DIALECT_TRANSFORMS_SCHEDULE_INLINEREADS_H
