// Runs the passes that an entry still lacks, once its dtypes are decided.

#ifndef DIECAST_LIB_PIPELINES_LOWER_H
#define DIECAST_LIB_PIPELINES_LOWER_H

#include "diecast/Pipelines/Pipelines.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace diecast {

/// Gives `options` the target that `entry` was lowered for, or else `cpu`, if
/// they name none. Fails with an error if they contradict the IR.
mlir::LogicalResult reconcile(mlir::func::FuncOp entry,
                              PipelineOptions &options);

/// Lowers `entry`, its module's only one, with options that are reconciled.
/// Returns the module of its kernels, or null after an error.
mlir::Operation *lower(mlir::func::FuncOp entry,
                       const PipelineOptions &options);

} // namespace diecast

#endif // DIECAST_LIB_PIPELINES_LOWER_H
