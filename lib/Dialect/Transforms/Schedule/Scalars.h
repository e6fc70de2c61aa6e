// Passes scalar arguments and results as tensors, which is all that a run has.

#ifndef DIECAST_LIB_DIALECT_TRANSFORMS_SCHEDULE_SCALARS_H
#define DIECAST_LIB_DIALECT_TRANSFORMS_SCHEDULE_SCALARS_H

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace diecast {

/// Gives each scalar argument and result of `entry` the type of a tensor of
/// rank 0. Fails with an error if such an argument decides a tensor's size.
mlir::LogicalResult passScalarsAsTensors(mlir::func::FuncOp entry);

} // namespace diecast

#endif // DIECAST_LIB_DIALECT_TRANSFORMS_SCHEDULE_SCALARS_H
