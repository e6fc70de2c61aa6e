// The simulated devices, and everything that the driver's handles name.

#ifndef DIECAST_LIB_SIMULATOR_DRIVER_MACHINE_H
#define DIECAST_LIB_SIMULATOR_DRIVER_MACHINE_H

#include "Driver/Communicator.h"
#include "Driver/Counters.h"
#include "Driver/Error.h"
#include "Driver/Graph.h"
#include "Driver/Scheduler.h"
#include "diecast/Artifact/GpuTarget.h"
#include "diecast/CUDA/NcclAPI.h"

#include <bit>
#include <set>

namespace diecast::simulator {

/// What a launch can ask for, on every GPU.
struct Limits {
  static constexpr int defaultSharedBytes = 48 << 10;
  static constexpr int threadsPerBlock = 1024;
  static constexpr std::array<int, 3> block{1024, 1024, 64};
  static constexpr std::array<int, 3> grid{INT32_MAX, 65535, 65535};
};

/// Never the same twice in a process, so that a stale handle names nothing.
uint64_t makeHandle();

/// Objects by their handles. `removeAll` needs the `device` of their context.
template <typename Handle, typename T> class Handles {
public:
  /// `code` is what a handle that names none is refused with.
  explicit Handles(const char *noun, CUresult code = CUDA_ERROR_INVALID_HANDLE)
      : noun(noun), code(code) {}

  Handle add(std::shared_ptr<T> object) {
    auto handle = std::bit_cast<Handle>(makeHandle());
    objects[handle] = std::move(object);
    return handle;
  }

  const std::shared_ptr<T> &get(Handle handle) const {
    auto found = objects.find(handle);
    require(found != objects.end(), code, "expected ", noun,
            ", found a handle that names none, or one that is destroyed");
    return found->second;
  }

  void remove(Handle handle) {
    get(handle);
    objects.erase(handle);
  }

  void removeAll(int device) {
    std::erase_if(objects, [&](const auto &entry) {
      return entry.second->device == device;
    });
  }

private:
  const char *noun;
  CUresult code;
  std::map<Handle, std::shared_ptr<T>> objects;
};

struct Event {
  int device = 0;
  /// Empty until it is first recorded.
  Mark mark;
};

struct Function {
  int device = 0;
  std::shared_ptr<const Kernel> kernel;
  int dynamicSharedLimit = 0;
};

struct Module {
  int device = 0;
  std::map<std::string, CUfunction> functions;
  std::map<std::string, Allocation *> variables;
};

/// Only empty captures are simulated, which is enough to be told of one.
struct Capture {
  bool isSpoilt = false;
};

class Machine;

/// A device with its primary context, the only one that it can have.
class Context : public Device {
public:
  Context(Machine &machine, int device) : machine(machine), device(device) {}

  Region *findRegion(uint64_t address) override;
  uint64_t getTime() const override;

  /// Throws Refusal for a peer's memory to which access is not enabled.
  void checkAccess(const Allocation &allocation) const;
  /// Throws Refusal if it could not be enabled.
  void checkCanAccess(int peer) const;

  Machine &machine;
  const int device;
  const CUcontext handle = std::bit_cast<CUcontext>(makeHandle());
  int retained = 0;
  std::set<int> peers;
  std::shared_ptr<Stream> nullStream = std::make_shared<Stream>(device);
};

class Machine {
public:
  /// The DIECAST_SIM_* variables override the arguments.
  Machine(int devices, int capability);

  Context &getDevice(CUdevice device);
  Context &getContext(CUcontext handle);
  Context &getCurrent();
  /// Each thread has its own.
  static CUcontext &getCurrentHandle();
  void destroy(Context &context);

  /// A null handle is the current context's NULL stream. It refuses a stream
  /// that is being captured, and so spoils the capture.
  const std::shared_ptr<Stream> &getStream(CUstream handle);
  /// The capture that a use of the stream would be part of, or null.
  Capture *findCapture(CUstream handle);
  /// Adds what the stream's being, or waiting for, the NULL stream implies.
  void enqueue(CUstream handle, std::unique_ptr<Operation> operation);
  /// What it takes for the stream to be idle.
  std::vector<Mark> markIdle(CUstream handle);
  /// These block the host, and are counted as synchronizations.
  void wait(const std::vector<Mark> &marks);
  void synchronize(int device) { wait(scheduler.markEnds(device)); }

  Allocation &allocate(Allocation::Kind kind, uint64_t size);
  uint64_t getFreeBytes(int device) const;

  const gpuabi::Target &chip;
  const uint64_t seed;
  const int64_t residentBlocks;
  const bool hasPeerAccess;
  const bool serializes;
  bool isInitialised = false;

  std::deque<Context> contexts;
  AddressSpace memory;
  Counters counters;
  Scheduler scheduler{seed, serializes};
  Handles<CUstream, Stream> streams{"a stream"};
  Handles<CUevent, Event> events{"an event"};
  Handles<CUmodule, Module> modules{"a module"};
  Handles<CUfunction, Function> functions{"a function"};
  Handles<CUgraph, Graph> graphs{"a graph", CUDA_ERROR_INVALID_VALUE};
  Handles<CUgraphNode, GraphNode> nodes{"a node", CUDA_ERROR_INVALID_VALUE};
  Handles<CUgraphExec, ExecutableGraph> executables{"an executable graph",
                                                    CUDA_ERROR_INVALID_VALUE};
  std::map<CUstream, Capture> captures;
  Handles<nccl::Comm, Communicator> communicators{"a communicator"};
  /// Of the NCCL ids that this process has made.
  std::vector<std::unique_ptr<SharedFile>> rendezvousFiles;
};

inline bool isLegacy(CUstream handle) {
  return !handle || handle == CU_STREAM_LEGACY;
}

/// Runs the body of an exported call under the machine's lock. An exception
/// becomes the result, and the thread's fault.
CUresult call(const char *name, const std::function<void(Machine &)> &body);
/// The same for a call that may come before cuInit.
CUresult callEarly(const char *name,
                   const std::function<void(Machine &)> &body);
/// The same without the lock.
CUresult catchFaults(const char *name, const std::function<void()> &body);

} // namespace diecast::simulator

#endif // DIECAST_LIB_SIMULATOR_DRIVER_MACHINE_H
