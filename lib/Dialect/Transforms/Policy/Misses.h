// Says why a matrix that reaches a product is no weight, and what to do.

#ifndef DIECAST_LIB_DIALECT_TRANSFORMS_POLICY_MISSES_H
#define DIECAST_LIB_DIALECT_TRANSFORMS_POLICY_MISSES_H

#include "diecast/Dialect/Analysis/IndirectWeights.h"
#include "diecast/Policy/Resolve.h"

namespace diecast {

/// For a parameter's use that reaches `reader`. The text follows the word
/// "because".
std::string explainMissedUse(mlir::Operation *reader);

/// For a `matrix` that is no parameter. Empty if it is known to be no weight.
std::optional<policy::Model::Stray> describeStray(mlir::func::FuncOp entry,
                                                  mlir::Value matrix,
                                                  mlir::Operation *reader);

} // namespace diecast

#endif // DIECAST_LIB_DIALECT_TRANSFORMS_POLICY_MISSES_H
