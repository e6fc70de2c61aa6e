// Brings IR of any stage to where its dtypes are decided.

#ifndef DIECAST_PIPELINES_DECIDE_H
#define DIECAST_PIPELINES_DECIDE_H

#include "diecast/Pipelines/Pipelines.h"
#include "mlir/IR/BuiltinOps.h"

namespace diecast {

/// Imports the functions that `options.entry` names and applies the policy, as
/// far as that is not done. Without a name, they are those that are imported,
/// or else the public ones. Public functions that share parameters with them
/// have a say in the formats, and are then erased, as is every other entry.
///
/// Repeats the warnings of earlier passes. Fails with an error at an option
/// that comes too late for the IR.
mlir::LogicalResult decide(mlir::ModuleOp module,
                           const PipelineOptions &options,
                           bool verifyPasses = true);

} // namespace diecast

#endif // DIECAST_PIPELINES_DECIDE_H
