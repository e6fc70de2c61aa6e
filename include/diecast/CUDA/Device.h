// One GPU with an artifact's kernels, and the things that are made on it.

#ifndef DIECAST_CUDA_DEVICE_H
#define DIECAST_CUDA_DEVICE_H

#include "diecast/Artifact/Artifact.h"
#include "diecast/Artifact/GpuABI.h"
#include "diecast/CUDA/Driver.h"

#include <bit>
#include <functional>
#include <memory>

namespace diecast::cuda {

/// One of the driver's handles, which is given back on destruction.
template <typename Handle>
using Owned =
    std::unique_ptr<std::remove_pointer_t<Handle>, std::function<void(Handle)>>;

/// One GPU, for all of the ranks that run on it. Members throw Error.
class Device {
public:
  /// While it lives, the device is this thread's, as most of the driver's calls
  /// need. The thread then gets its own context back.
  class Scope {
  public:
    explicit Scope(const Device &device);
    Scope(const Scope &) = delete;
    ~Scope() { driver.cuCtxSetCurrent(previous); }

  private:
    const Driver &driver;
    CUcontext previous = nullptr;
  };

  /// With no kernels, for memory and copies alone.
  Device(const Driver &driver, int ordinal);
  /// Checks that the GPU runs the artifact's target, and loads every kernel.
  Device(const Driver &driver, int ordinal, const Artifact &artifact);
  Device(const Device &) = delete;

  int getOrdinal() const { return ordinal; }
  const std::string &getName() const { return name; }
  /// Tells GPUs apart, even between processes.
  const CUuuid &getUuid() const { return uuid; }
  CUcontext getContext() const { return context.get(); }
  CUfunction getFunction(schedule::KernelId id) const { return functions[id]; }
  /// The latest target that it runs, or null.
  const gpuabi::Target *findTarget() const;

  /// Lets its kernels read `peer`'s memory. False if they cannot.
  bool enablePeerAccess(const Device &peer) const;

  /// It does not wait for the default stream.
  Owned<CUstream> createStream() const;
  Owned<CUevent> createEvent() const;

  /// Makes `later` wait for what is queued on `earlier`. That and `event` must
  /// be this device's. It needs the Scope.
  void order(CUstream earlier, CUstream later, CUevent event) const;

  /// Loads one of the runtime's kernels, which serve artifacts of any version.
  std::pair<Owned<CUmodule>, CUfunction>
  loadOwnKernel(const char *ptx, const char *symbol) const;

  /// Makes `destroy` ready for a destructor, which has no use for its result.
  template <typename Result, typename Handle>
  std::function<void(Handle)> getDeleter(Result (*destroy)(Handle)) const {
    return [this, destroy](Handle handle) {
      Scope scope(*this);
      destroy(handle);
    };
  }

  const Driver &driver;

private:
  int getAttribute(CUdevice_attribute attribute) const;
  int getCapability() const;
  /// The remedy for an artifact that this GPU cannot run.
  std::string suggestTarget() const;
  void loadKernels(const Artifact &artifact);

  int ordinal;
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

  /// Pinned memory is the host's, at an address that the device shares. Copies
  /// to it do not block the host.
  enum class Place : uint8_t { Device, Pinned };

  /// `name` is for messages and the simulator.
  DeviceMemory(const Device &device, const char *name,
               Place place = Place::Device)
      : device(device), name(name), place(place) {}
  DeviceMemory(const DeviceMemory &) = delete;
  ~DeviceMemory() { free(); }

  CUdeviceptr get() const { return address; }
  int64_t getSize() const { return size; }
  std::byte *getPointer() const { return std::bit_cast<std::byte *>(address); }

  /// Makes room for `bytes`. Returns true if that took a new allocation, which
  /// loses the contents, and waits for the device if there was an old one.
  /// Throws Error.
  bool reserve(int64_t bytes);

private:
  CUresult allocate(int64_t bytes);
  void free();

  const Device &device;
  const char *name;
  Place place;
  CUdeviceptr address = 0;
  int64_t size = 0;
};

} // namespace diecast::cuda

#endif // DIECAST_CUDA_DEVICE_H
