// Keeps a rank's masters in the caller's memory on its GPU.

#ifndef DIECAST_LIB_RUNTIME_TRAINING_GPUMASTERS_H
#define DIECAST_LIB_RUNTIME_TRAINING_GPUMASTERS_H

#include "CUDA/Fabric.h"
#include "Training/Masters.h"
#include "Training/TrainingKernels.h"

namespace diecast::cuda {

/// It serves a process that has one rank. Members throw Error.
class GpuMasters {
public:
  /// Checks `places`, which are as in Session::moveMasters. It moves nothing.
  GpuMasters(const Fabric &fabric, int64_t rank, const Masters &masters,
             std::span<void *const> places);

  /// For Masters::moveTo. A copy follows all of the GPU's work, since the calls
  /// that need one are told of no stream.
  Masters::Link getLink() const;

  /// Of the masters as the work on `stream` leaves them. Only the hash itself
  /// comes to the host.
  uint64_t hash(CUstream stream) const;

private:
  const Fabric &fabric;
  int64_t rank;
  const Device &device;
  const Driver &driver;
  const Masters &masters;
  std::vector<schedule::ParameterId> trainable;
  TrainingKernels kernels;
  DeviceMemory sum, fetched;
  Owned<CUstream> copies;
};

} // namespace diecast::cuda

#endif // DIECAST_LIB_RUNTIME_TRAINING_GPUMASTERS_H
