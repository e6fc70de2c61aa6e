// Compares a model's parameters with a checkpoint's headers.

#ifndef DIECAST_PIPELINES_READCHECKPOINT_H
#define DIECAST_PIPELINES_READCHECKPOINT_H

#include "mlir/Pass/Pass.h"

namespace diecast {

/// A pass for the IR of `diecast-import`. It fails at a missing or misshapen
/// tensor, and marks each that `weights` holds in fp8 with that format.
std::unique_ptr<mlir::Pass> createReadCheckpointPass(std::string weights,
                                                     bool needsBuffers);

} // namespace diecast

#endif // DIECAST_PIPELINES_READCHECKPOINT_H
