// Rewrites the reshapes that MLIR 22 cannot lower.

#ifndef DIECAST_CONVERSION_EXPANSIONS_H
#define DIECAST_CONVERSION_EXPANSIONS_H

#include "mlir/IR/Operation.h"

namespace diecast {

/// Does the work of `diecast-generalize-expansions`.
void generalizeExpansions(mlir::Operation *root);

} // namespace diecast

#endif // DIECAST_CONVERSION_EXPANSIONS_H
