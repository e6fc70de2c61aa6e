// Brings a rank's rows of the mean gradients to the caller's memory on its GPU.

#ifndef DIECAST_LIB_RUNTIME_TRAINING_GPUGRADIENTS_H
#define DIECAST_LIB_RUNTIME_TRAINING_GPUGRADIENTS_H

#include "CUDA/GpuExecutor.h"
#include "Training/Gradients.h"
#include "Training/TrainingKernels.h"

namespace diecast::cuda {

/// It serves a process that has one rank. Members throw Error.
class GpuGradients {
public:
  /// `host` serves destinations on the host.
  GpuGradients(const Fabric &fabric, const std::deque<GpuExecutor> &executors,
               Gradients &host);

  /// As Session::setGradientDestinations.
  void setDestinations(size_t position, std::span<void *const> destinations);
  /// Whether those are on the GPU. The other members are only for that case.
  bool isInUse() const { return !addresses.empty(); }

  /// Queues the division of `sums`, which are the rank's rows of `gradient` in
  /// the reduce dtype, into its destination.
  void store(const schedule::Gradient &gradient, CUdeviceptr sums,
             float divisor) const;
  /// In its place, queues the copy of a mean that `host` has computed.
  void upload(schedule::ParameterId id) const;
  /// Copies all the results to `host`.
  void download() const;

private:
  int64_t getBytes(schedule::ParameterId id, int64_t rank) const;

  const Fabric &fabric;
  const std::deque<GpuExecutor> &executors;
  const GpuExecutor &executor;
  const Device &device;
  Gradients &host;
  std::vector<schedule::ParameterId> trainable;
  /// By parameter.
  std::vector<CUdeviceptr> addresses;
  std::optional<TrainingKernels> kernels;
};

} // namespace diecast::cuda

#endif // DIECAST_LIB_RUNTIME_TRAINING_GPUGRADIENTS_H
