// Checks IR that says it is a schedule, since it may have been written by hand.

#ifndef DIECAST_TARGET_CHECKSTEPS_H
#define DIECAST_TARGET_CHECKSTEPS_H

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace diecast {

/// Fails with an error unless the arguments and results of `entry` are as
/// `diecast-insert-guards` leaves them.
mlir::LogicalResult checkScheduleSignature(mlir::func::FuncOp entry);

/// Fails with an error unless `entry` has that signature, and is a list of
/// steps, reshapes and sizes.
mlir::LogicalResult checkSteps(mlir::func::FuncOp entry);

/// Fails with an error unless each kernel that a lowered `entry` calls is
/// defined in `kernels`, and takes what the runtime would pass it.
mlir::LogicalResult checkKernelCalls(mlir::func::FuncOp entry,
                                     mlir::Operation *kernels);

} // namespace diecast

#endif // DIECAST_TARGET_CHECKSTEPS_H
