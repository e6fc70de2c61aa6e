// All-gathers and reductions between processes, by NCCL.

#ifndef DIECAST_LIB_RUNTIME_CUDA_COMMUNICATOR_H
#define DIECAST_LIB_RUNTIME_CUDA_COMMUNICATOR_H

#include "diecast/Distributed/Nccl.h"
#include "diecast/Distributed/World.h"

namespace diecast::cuda {

class Communicator {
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

  /// Of each rank's elements at `source`, of which a rank receives `count`.
  struct Sum {
    CUdeviceptr source = 0;
    CUdeviceptr destination = 0;
    int64_t count = 0;
    DType type = DType::F32;
    /// Whether each term is first divided by the number of ranks.
    bool isAverage = false;
  };

  /// Each queues a sum: for `root` alone, a part for each rank, or for all.
  void reduce(const Sum &sum, int64_t root, CUstream stream) const;
  void reduceScatter(const Sum &sum, CUstream stream) const;
  void allReduce(const Sum &sum, CUstream stream) const;
  /// Has NCCL launch what `calls` queues as one.
  void group(const std::function<void()> &calls) const;

  /// As Nccl's.
  void checkPeers() const { nccl->checkPeers(); }
  void abort() { nccl->abort(); }

private:
  World &world;
  std::optional<Nccl> nccl;
};

} // namespace diecast::cuda

#endif // DIECAST_LIB_RUNTIME_CUDA_COMMUNICATOR_H
