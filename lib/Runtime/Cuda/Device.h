// One GPU with an artifact's kernels, and the things that are made on it.

#ifndef DIECAST_LIB_RUNTIME_CUDA_DEVICE_H
#define DIECAST_LIB_RUNTIME_CUDA_DEVICE_H

#include "Runtime/Cuda/Driver.h"
#include "diecast/Artifact/Artifact.h"

#include <functional>
#include <memory>

namespace diecast::cuda {

/// One of the driver's handles, which is given back on destruction.
template <typename Handle>
using Owned =
    std::unique_ptr<std::remove_pointer_t<Handle>, std::function<void(Handle)>>;

/// The ranks that share a card share this. Members throw Error.
class Device {
public:
  /// With no kernels, for memory and copies alone.
  Device(const Driver &driver, int ordinal);
  /// Checks that the card runs the artifact's target, and loads every kernel.
  Device(const Driver &driver, int ordinal, const Artifact &artifact);
  Device(const Device &) = delete;

  const std::string &getName() const { return name; }
  /// Tells cards apart, even between processes.
  const CUuuid &getUuid() const { return uuid; }
  CUcontext getContext() const { return context.get(); }
  CUfunction getFunction(schedule::KernelId id) const { return functions[id]; }

  /// Makes it this thread's device, as most of the driver's calls need.
  void select() const;

  /// Lets its kernels read `peer`'s memory. False if they cannot.
  bool enablePeerAccess(const Device &peer) const;

  /// It does not wait for the default stream.
  Owned<CUstream> createStream() const;
  Owned<CUevent> createEvent() const;

  /// Makes `destroy` ready for a destructor, which has no use for its result.
  template <typename Result, typename Handle>
  std::function<void(Handle)> getDeleter(Result (*destroy)(Handle)) const {
    return [this, destroy](Handle handle) {
      driver.cuCtxSetCurrent(getContext());
      destroy(handle);
    };
  }

  const Driver &driver;

private:
  int getAttribute(CUdevice_attribute attribute) const;
  void checkFit(const schedule::Schedule &schedule) const;
  void loadKernels(const Artifact &artifact);

  CUdevice device = 0;
  std::string name;
  CUuuid uuid{};
  Owned<CUcontext> context;
  Owned<CUmodule> module;
  std::vector<CUfunction> functions;
};

/// Memory on a device. It is never cleared, so that the simulator can tell a
/// read of what was not written.
class DeviceMemory {
public:
  /// What an allocation has; blocks within one are given the same.
  static constexpr int64_t alignment = 256;

  /// `name` is for messages and the simulator.
  DeviceMemory(const Device &device, const char *name)
      : device(device), name(name) {}
  DeviceMemory(const DeviceMemory &) = delete;
  ~DeviceMemory() { free(); }

  CUdeviceptr get() const { return address; }

  /// Makes room for `bytes`. Returns true if that took a new allocation, which
  /// loses the contents. No queued work may use the old one. Throws Error.
  bool reserve(int64_t bytes);

private:
  void free();

  const Device &device;
  const char *name;
  CUdeviceptr address = 0;
  int64_t size = 0;
};

} // namespace diecast::cuda

#endif // DIECAST_LIB_RUNTIME_CUDA_DEVICE_H
