// The upstream ops that passes leave as they are, for a host compiler.

#ifndef DIECAST_DIALECT_ANALYSIS_HOSTOPS_H
#define DIECAST_DIALECT_ANALYSIS_HOSTOPS_H

#include "mlir/Dialect/Arith/IR/Arith.h"

namespace diecast {

/// False for memrefs, vectors, and tensors with no rank or with an encoding.
bool isPlainTensor(mlir::Type type);

/// How `op` rounds, if it is a narrowing that does not round to nearest even.
std::optional<mlir::arith::RoundingMode> getOtherRounding(mlir::Operation *op);

/// Whether `op` has a shaped operand or result that is no plain tensor, or
/// rounds in another mode, as a linalg op can in its body. Such an op is never
/// a view or a contraction, and no policy changes its dtypes.
bool isLeftToHost(mlir::Operation *op);

} // namespace diecast

#endif // DIECAST_DIALECT_ANALYSIS_HOSTOPS_H
