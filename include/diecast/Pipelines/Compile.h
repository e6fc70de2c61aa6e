// Compiles a model to an artifact.

#ifndef DIECAST_PIPELINES_COMPILE_H
#define DIECAST_PIPELINES_COMPILE_H

#include "diecast/Artifact/Artifact.h"
#include "diecast/Pipelines/Pipelines.h"
#include "mlir/IR/BuiltinOps.h"

namespace diecast {

/// Runs the passes that `module` still lacks, in place, and builds its kernels.
/// It may come from a front end or from any pass, and is left with one entry,
/// as by `decide`. With a cache that has the artifact, this stops once the
/// dtypes are decided. Fails with a diagnostic.
mlir::FailureOr<Artifact> compile(mlir::ModuleOp module,
                                  const PipelineOptions &options);

} // namespace diecast

#endif // DIECAST_PIPELINES_COMPILE_H
