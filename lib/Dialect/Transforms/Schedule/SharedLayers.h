// Lets the layers of an unrolled loop share their casts and their kernels.

#ifndef DIECAST_LIB_DIALECT_TRANSFORMS_SCHEDULE_SHAREDLAYERS_H
#define DIECAST_LIB_DIALECT_TRANSFORMS_SCHEDULE_SHAREDLAYERS_H

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace diecast {

/// Finds the parameters and inputs that generics read at several constant
/// positions of their first axis. Each of those that is a stack of vectors is
/// then cast once. Returns new constants for the positions: kernels that take
/// them as arguments are the same for every layer.
llvm::DenseSet<mlir::Value> shareLayers(mlir::func::FuncOp entry);

} // namespace diecast

#endif // DIECAST_LIB_DIALECT_TRANSFORMS_SCHEDULE_SHAREDLAYERS_H
