// Builds a GPU's lowered kernels into assembly, and that into machine code.

#ifndef DIECAST_TARGET_DEVICECODE_H
#define DIECAST_TARGET_DEVICECODE_H

#include "diecast/Artifact/Artifact.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"

namespace diecast {

/// Sets the artifact's library for its schedule's target and, if asked to
/// `assemble` and the assembler can be found, its cubin.
mlir::LogicalResult buildDeviceCode(mlir::gpu::GPUModuleOp kernels,
                                    bool assemble, Artifact &artifact);

} // namespace diecast

#endif // DIECAST_TARGET_DEVICECODE_H
