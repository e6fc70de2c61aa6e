// Compiles a model to an artifact.

#ifndef DIECAST_PIPELINES_COMPILE_H
#define DIECAST_PIPELINES_COMPILE_H

#include "diecast/Artifact/Artifact.h"
#include "diecast/Pipelines/Pipelines.h"
#include "mlir/IR/BuiltinOps.h"

namespace diecast {

/// Runs the whole pipeline on `module`, in place, and builds its kernels. Fails
/// with a diagnostic.
mlir::FailureOr<Artifact> compile(mlir::ModuleOp module,
                                  const PipelineOptions &options);

/// A schedule that only lists the tensors that the model loads, which is enough
/// to check a checkpoint. Needs IR from `diecast-layerwise-cast` or later.
mlir::FailureOr<schedule::Schedule> describeLoads(mlir::ModuleOp module);

} // namespace diecast

#endif // DIECAST_PIPELINES_COMPILE_H
