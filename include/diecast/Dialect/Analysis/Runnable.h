// Which ops and types Diecast's own back end can run.

#ifndef DIECAST_DIALECT_ANALYSIS_RUNNABLE_H
#define DIECAST_DIALECT_ANALYSIS_RUNNABLE_H

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace diecast {

/// Fails with an error at an op or a type that no schedule can hold. The passes
/// up to `diecast-fuse`, and the upstream lowering, let those through.
mlir::LogicalResult checkRunnable(mlir::func::FuncOp entry);

} // namespace diecast

#endif // DIECAST_DIALECT_ANALYSIS_RUNNABLE_H
