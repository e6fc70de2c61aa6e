// The GPU memory that a kernel needs besides its caller's buffers.

#ifndef DIECAST_LIB_RUNTIME_HOSTED_LAUNCHMEMORY_H
#define DIECAST_LIB_RUNTIME_HOSTED_LAUNCHMEMORY_H

#include "CUDA/Tables.h"
#include "diecast/Artifact/HostABI.h"

namespace diecast::cuda {

/// For launches that run one after another. Members need the device's Scope,
/// and throw Error.
class LaunchMemory {
public:
  explicit LaunchMemory(const Device &device);

  /// Fills in the addresses that `launch` asks for. Tables that are new are
  /// copied on `stream`.
  void prepare(hostabi::Launch &launch, std::span<const hostabi::Shard> shards,
               CUstream stream);

  /// It waits for the GPU if the slot has to grow.
  CUdeviceptr getScratch(int64_t slot, int64_t bytes);

  /// Waits for the GPU, and tells whether a kernel has failed since the last
  /// call.
  bool takeFailure();

  const Device &device;
  /// For copies that are waited for at once.
  const Owned<CUstream> ownStream;

private:
  void resetStatus();

  Tables tables;
  DeviceMemory status;
  std::map<int64_t, DeviceMemory> scratch;
};

struct Place {
  /// False for the host's pageable memory.
  bool isKnown = false;
  /// The GPU whose own memory it is, if any.
  std::optional<int> gpu;
};

/// It needs the device's Scope.
Place locate(const Device &device, const void *pointer);

/// Copies to the GPU on `stream`, and waits for that.
void copyAndWait(const Driver &driver, CUdeviceptr to, const void *from,
                 int64_t bytes, CUstream stream);

} // namespace diecast::cuda

#endif // DIECAST_LIB_RUNTIME_HOSTED_LAUNCHMEMORY_H
