// Takes gradients from the GPUs' buffers to each rank's rows of their mean.

#ifndef DIECAST_LIB_RUNTIME_CUDA_REDUCER_H
#define DIECAST_LIB_RUNTIME_CUDA_REDUCER_H

#include "CUDA/GpuExecutor.h"
#include "Training/GpuGradients.h"

namespace diecast::cuda {

/// Serves all of a process's ranks. Its calls are collective, and throw Error.
class Reducer {
public:
  virtual ~Reducer() = default;

  /// For ReduceStart and ReduceWait, once every earlier step has been queued.
  virtual void start(schedule::ReductionId id) = 0;
  virtual void wait(schedule::ReductionId id) = 0;
  /// Once the last step has ended. The means are then in their destinations.
  virtual void finish() = 0;

  /// What a rank fetches from other GPUs in a run.
  virtual int64_t getLinkBytes() const = 0;
};

/// By NCCL if the fabric has a communicator, and else through the host's
/// memory, unless a rank alone has destinations `onGpu`. The arguments outlive
/// it. Throws Error.
std::unique_ptr<Reducer> createReducer(const Fabric &fabric,
                                       const std::deque<GpuExecutor> &executors,
                                       Gradients &gradients,
                                       const GpuGradients &onGpu);

} // namespace diecast::cuda

#endif // DIECAST_LIB_RUNTIME_CUDA_REDUCER_H
