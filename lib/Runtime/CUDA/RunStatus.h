// Brings the failures that kernels record to the host.

#ifndef DIECAST_LIB_RUNTIME_CUDA_RUNSTATUS_H
#define DIECAST_LIB_RUNTIME_CUDA_RUNSTATUS_H

#include "diecast/CUDA/Device.h"

namespace diecast::cuda {

/// One rank's gpuabi::Status. A failure stays in it, over any number of runs,
/// until it is cleared. Members need the device's Scope, and throw Error.
class RunStatus {
public:
  /// `idle` is a stream that outlives it, on which it is cleared.
  RunStatus(const Device &device, CUstream idle);

  CUdeviceptr getAddress() const { return status.get(); }

  /// Queues the copy of the failure to the host, for a run that is waited for.
  void fetch(CUstream stream) const;
  /// For one that is not: queues a kernel that does nothing unless there is a
  /// failure. It then tells the host, and fills `bytes` at `output` with ones,
  /// so that they cannot pass for a result.
  void report(CUstream stream, CUdeviceptr output, int64_t bytes) const;

  /// The Status::failure that has reached the host so far, if any has.
  std::optional<uint64_t> peek() const;
  /// Forgets failures, and the tickets of a run that broke off. No work may be
  /// queued.
  void clear();

private:
  volatile uint64_t &getWord() const;

  const Driver &driver;
  CUstream idle;
  gpuabi::Status fresh;
  DeviceMemory status, word;
  Owned<CUmodule> module;
  CUfunction reporter = nullptr;
};

} // namespace diecast::cuda

#endif // DIECAST_LIB_RUNTIME_CUDA_RUNSTATUS_H
