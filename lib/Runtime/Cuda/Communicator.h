// All-gathers between processes, by NCCL.

#ifndef DIECAST_LIB_RUNTIME_CUDA_COMMUNICATOR_H
#define DIECAST_LIB_RUNTIME_CUDA_COMMUNICATOR_H

#include "Runtime/Cuda/Device.h"
#include "Runtime/Cuda/NcclAPI.h"
#include "Runtime/World.h"

namespace diecast::cuda {

class Communicator : private nccl::Functions {
public:
  /// Loads NCCL, and joins as this process's one rank. Collective. Throws
  /// Error.
  Communicator(const Device &device, World &world);
  Communicator(const Communicator &) = delete;
  ~Communicator();

  /// Queues the copy of `bytes` at each rank's `source`, end to end, to
  /// `destination`. It may block until the others call it. Throws Error.
  void allGather(CUdeviceptr source, CUdeviceptr destination, int64_t bytes,
                 CUstream stream) const;

  /// Ends the gathers in flight, for which freeing memory would wait forever
  /// if another rank never takes part. Nothing is gathered after it.
  void abort();

private:
  void check(nccl::Result result, const char *action) const;

  const Device &device;
  World &world;
  nccl::Comm comm = nullptr;
};

} // namespace diecast::cuda

#endif // DIECAST_LIB_RUNTIME_CUDA_COMMUNICATOR_H
