// Tells which GPU a module of kernels was lowered for.

#ifndef DIECAST_CONVERSION_LOWEREDTARGET_H
#define DIECAST_CONVERSION_LOWEREDTARGET_H

#include "diecast/Artifact/GpuTarget.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"

namespace diecast {

/// Null unless `kernels` has a target as `diecast-lower-to-gpu` writes it.
const gpuabi::Target *findLoweredTarget(mlir::gpu::GPUModuleOp kernels);

} // namespace diecast

#endif // DIECAST_CONVERSION_LOWEREDTARGET_H
