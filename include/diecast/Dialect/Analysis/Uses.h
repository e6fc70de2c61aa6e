// Follows a diecast.use to its consumer, and back.

#ifndef DIECAST_DIALECT_ANALYSIS_USES_H
#define DIECAST_DIALECT_ANALYSIS_USES_H

#include "diecast/Dialect/IR/Dialect.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace diecast {

/// Fails with an error unless each use reaches exactly one consumer, as
/// `diecast-import` leaves it. Needs the marks taken.
mlir::LogicalResult checkUses(mlir::func::FuncOp entry);

/// The operand that a checked use reaches through its views.
mlir::OpOperand &getConsumer(UseOp use);

/// The use that `value` is a view of, if it is of this kind.
UseOp getUse(mlir::Value value, Kind kind);

/// The use that makes `op` a weight contraction, or null. If both operands are
/// weights, it is the second.
UseOp getWeightUse(mlir::Operation *op);

/// The form of a parameter that `reader`, a use or its cast, sees. MXFP8's
/// blocks lie along the contraction, so a backward one needs column-wise data.
Encoding getGatheredEncoding(ParamOp parameter, mlir::Operation *reader);

} // namespace diecast

#endif // DIECAST_DIALECT_ANALYSIS_USES_H
