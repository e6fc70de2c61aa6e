// Lowers diecast.scales to a generic.

#ifndef DIECAST_CONVERSION_TOLINALG_LAYOUTSCALES_H
#define DIECAST_CONVERSION_TOLINALG_LAYOUTSCALES_H

#include "diecast/Dialect/IR/Dialect.h"

namespace diecast {

/// Replaces `op`. `scales` is the unpadded grid of `encoding`, as `i8`.
void lowerScales(ScalesOp op, const Encoding &encoding, mlir::Value scales);

} // namespace diecast

#endif // DIECAST_CONVERSION_TOLINALG_LAYOUTSCALES_H
