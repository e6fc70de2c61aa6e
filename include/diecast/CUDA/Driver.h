// The CUDA driver, or the simulator in its place, loaded at run time.

#ifndef DIECAST_CUDA_DRIVER_H
#define DIECAST_CUDA_DRIVER_H

#include "diecast/Simulator/Simulator.h"

#include <cuda.h>

#include <optional>
#include <string>

namespace diecast::cuda {

/// cuda.h turns some of these names into those of later versions, such as
/// cuMemAlloc_v2, and so does it for the members and the symbols.
#define DIECAST_CUDA_FUNCTIONS(X)                                              \
  X(cuCtxEnablePeerAccess)                                                     \
  X(cuCtxGetCurrent)                                                           \
  X(cuCtxGetDevice)                                                            \
  X(cuCtxSetCurrent)                                                           \
  X(cuCtxSynchronize)                                                          \
  X(cuDeviceCanAccessPeer)                                                     \
  X(cuDeviceGet)                                                               \
  X(cuDeviceGetAttribute)                                                      \
  X(cuDeviceGetCount)                                                          \
  X(cuDeviceGetName)                                                           \
  X(cuDeviceGetUuid_v2)                                                        \
  X(cuDevicePrimaryCtxRelease)                                                 \
  X(cuDevicePrimaryCtxRetain)                                                  \
  X(cuEventCreate)                                                             \
  X(cuEventDestroy)                                                            \
  X(cuEventRecord)                                                             \
  X(cuFuncSetAttribute)                                                        \
  X(cuGetErrorName)                                                            \
  X(cuGraphAddKernelNode)                                                      \
  X(cuGraphCreate)                                                             \
  X(cuGraphDestroy)                                                            \
  X(cuGraphExecDestroy)                                                        \
  X(cuGraphExecKernelNodeSetParams)                                            \
  X(cuGraphInstantiate)                                                        \
  X(cuGraphLaunch)                                                             \
  X(cuInit)                                                                    \
  X(cuIpcCloseMemHandle)                                                       \
  X(cuIpcGetMemHandle)                                                         \
  X(cuIpcOpenMemHandle)                                                        \
  X(cuLaunchKernel)                                                            \
  X(cuMemAlloc)                                                                \
  X(cuMemcpyDtoDAsync)                                                         \
  X(cuMemcpyDtoHAsync)                                                         \
  X(cuMemcpyHtoDAsync)                                                         \
  X(cuMemcpyPeerAsync)                                                         \
  X(cuMemFree)                                                                 \
  X(cuMemFreeHost)                                                             \
  X(cuMemHostAlloc)                                                            \
  X(cuMemsetD32Async)                                                          \
  X(cuModuleGetFunction)                                                       \
  X(cuModuleLoadData)                                                          \
  X(cuModuleUnload)                                                            \
  X(cuPointerGetAttributes)                                                    \
  X(cuStreamCreate)                                                            \
  X(cuStreamDestroy)                                                           \
  X(cuStreamIsCapturing)                                                       \
  X(cuStreamQuery)                                                             \
  X(cuStreamSynchronize)                                                       \
  X(cuStreamWaitEvent)                                                         \
  X(cuStreamWriteValue32)                                                      \
  X(cuTensorMapEncodeTiled)

/// These are null on hardware.
#define DIECAST_SIMULATOR_FUNCTIONS(X)                                         \
  X(diecastSimulatorClearCounters)                                             \
  X(diecastSimulatorGetCounters)                                               \
  X(diecastSimulatorGetFault)                                                  \
  X(diecastSimulatorJoin)                                                      \
  X(diecastSimulatorName)                                                      \
  X(diecastSimulatorPauseCounters)

// NOLINTNEXTLINE(bugprone-macro-parentheses): `name` is being declared.
#define DIECAST_FUNCTION_MEMBER(name) decltype(::name) *name = nullptr;
#define DIECAST_QUOTE(name) #name
/// For a constructor that has a `library`.
#define DIECAST_FIND_FUNCTION(name) library.find(DIECAST_QUOTE(name), name);

/// A shared library. It is never unloaded, since it may have started threads.
class Library {
public:
  /// Its Errors say that `what` cannot be loaded, and end with `remedy`.
  Library(const char *file, const char *what, const char *remedy);

  template <typename Function>
  void find(const char *symbol, Function *&function) const {
    function = reinterpret_cast<Function *>(find(symbol));
  }

private:
  void *find(const char *symbol) const;
  void *require(void *address) const;

  const char *what;
  const char *remedy;
  void *handle;
};

/// By its bare name, so that the search path decides which it is.
Library openSimulator();

class Driver {
public:
  /// Loads and starts it. The simulator gets `devices` devices of `capability`.
  /// Throws Error if there is no driver or no GPU.
  Driver(bool simulate, int devices, int capability);

  bool isSimulated() const { return diecastSimulatorJoin; }
  int getNumDevices() const { return numDevices; }
  /// That of this thread's context, if it has one.
  std::optional<int> findCurrentDevice() const;

  /// The error's name, or the simulator's account of it.
  std::string describe(CUresult result) const;

  /// Unless `result` is success, throws an Error that says "cannot `action`".
  void check(CUresult result, const char *action) const;

  // NOLINTNEXTLINE(readability-identifier-naming): the names are CUDA's.
  DIECAST_CUDA_FUNCTIONS(DIECAST_FUNCTION_MEMBER)
  DIECAST_SIMULATOR_FUNCTIONS(DIECAST_FUNCTION_MEMBER)

private:
  /// Starting the simulator afresh would destroy another session's devices.
  struct SimulatorClaim {
    explicit SimulatorClaim(bool wanted);
    SimulatorClaim(const SimulatorClaim &) = delete;
    ~SimulatorClaim();
    bool held;
  } claim;
  int numDevices = 0;
};

} // namespace diecast::cuda

#endif // DIECAST_CUDA_DRIVER_H
