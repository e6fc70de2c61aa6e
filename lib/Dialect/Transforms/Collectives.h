// Where diecast-shard places gathers and reduce-scatters.

#ifndef DIECAST_DIALECT_TRANSFORMS_COLLECTIVES_H
#define DIECAST_DIALECT_TRANSFORMS_COLLECTIVES_H

#include "Dialect/Transforms/Gradients.h"

namespace diecast {

/// The parameter of each shard that casts read.
using Shards = llvm::DenseMap<mlir::Value, const Parameter *>;

/// Makes the casts read gathered values in place of `shards`.
void placeGathers(mlir::func::FuncOp entry, const Shards &shards);

/// Makes the function return its rank's rows of the gradients' means.
void placeReductions(mlir::func::FuncOp entry,
                     llvm::ArrayRef<Parameter> parameters);

} // namespace diecast

#endif // DIECAST_DIALECT_TRANSFORMS_COLLECTIVES_H
