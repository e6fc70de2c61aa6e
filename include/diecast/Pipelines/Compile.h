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

} // namespace diecast

#endif // DIECAST_PIPELINES_COMPILE_H
