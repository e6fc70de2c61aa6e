// Brings new weights to a session's GPUs, from wherever each tensor lies.

#ifndef DIECAST_LIB_RUNTIME_WEIGHTS_GPULOADER_H
#define DIECAST_LIB_RUNTIME_WEIGHTS_GPULOADER_H

#include "CUDA/Fabric.h"
#include "Weights/Loader.h"

namespace diecast::cuda {

/// Waits for the caller's `streams`, as Session::setWeights describes them, and
/// marks those of the `tensors` in memory that are on a GPU. Throws Error.
void locateWeights(const Fabric &fabric, const World &world,
                   std::span<void *const> streams, Checkpoint &tensors);

/// Copies parameters that the host has encoded to each local rank's GPU.
using Upload = std::function<void(const Weights &,
                                  std::span<const schedule::ParameterId>)>;

/// Nothing changes before every check has passed, but the masters unless it
/// `keepsOld` ones. No rank may have runs queued. Collective. Throws Error.
LoadReport loadWeights(const Fabric &fabric, const FoundWeights &found,
                       World &world, const ThreadPool &pool,
                       const Masters &masters, bool keepsOld,
                       const Upload &upload);

} // namespace diecast::cuda

#endif // DIECAST_LIB_RUNTIME_WEIGHTS_GPULOADER_H
