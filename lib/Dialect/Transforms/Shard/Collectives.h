// Where diecast-shard places gathers and reduce-scatters.

#ifndef DIECAST_LIB_DIALECT_TRANSFORMS_SHARD_COLLECTIVES_H
#define DIECAST_LIB_DIALECT_TRANSFORMS_SHARD_COLLECTIVES_H

#include "diecast/Dialect/Analysis/Gradients.h"

namespace diecast {

/// The parameter of each shard that is read.
using Shards = llvm::DenseMap<mlir::Value, const Parameter *>;

/// Gives the casts, and other readers of `shards`, gathered values in their
/// place.
void placeGathers(mlir::func::FuncOp entry, const Shards &shards);

/// Makes the function return its rank's rows of the gradients' means.
void placeReductions(mlir::func::FuncOp entry,
                     llvm::ArrayRef<Parameter> parameters);

} // namespace diecast

#endif // DIECAST_LIB_DIALECT_TRANSFORMS_SHARD_COLLECTIVES_H
