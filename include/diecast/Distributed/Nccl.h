// Loads NCCL, and makes and ends one communicator.

#ifndef DIECAST_DISTRIBUTED_NCCL_H
#define DIECAST_DISTRIBUTED_NCCL_H

#include "diecast/CUDA/Device.h"
#include "diecast/CUDA/NcclAPI.h"

namespace diecast::cuda {

/// NCCL's calls, or the simulator's if `driver` is. Throws Error.
nccl::Functions loadNccl(const Driver &driver);

/// Joining, leaving and a collective's first call all block until the other
/// processes make theirs, so each needs a Watchdog. Members throw Error.
class Nccl : public nccl::Functions {
public:
  /// Joining and leaving take at most `timeout` seconds, unless that is 0.
  Nccl(const Device &device, double timeout);
  Nccl(const Nccl &) = delete;
  /// Flushes what this process has sent, unless there has been a fault.
  ~Nccl();

  /// For one process to make, and to hand to all.
  nccl::UniqueId makeId() const;
  void join(const nccl::UniqueId &id, int64_t size, int64_t rank);
  nccl::Comm getComm() const;

  /// Unless `result` is success, throws an Error that says "cannot `action`".
  void check(nccl::Result result, const char *action) const;
  /// A collective whose peer or network has failed never ends, and only this
  /// tells. Call it while waiting for one.
  void checkPeers() const;

  /// After a fault, ends the collectives in flight, for which freeing memory
  /// would wait forever. It drops what peers have yet to receive.
  void abort();

private:
  nccl::Result getAsyncError() const;

  const Device &device;
  double timeout;
  nccl::Comm comm = nullptr;
};

} // namespace diecast::cuda

#endif // DIECAST_DISTRIBUTED_NCCL_H
