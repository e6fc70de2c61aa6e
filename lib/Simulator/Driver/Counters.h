// What the simulator counts.

#ifndef DIECAST_LIB_SIMULATOR_DRIVER_COUNTERS_H
#define DIECAST_LIB_SIMULATOR_DRIVER_COUNTERS_H

#include "Driver/Memory.h"
#include "Program.h"

namespace diecast::simulator {

/// Kernels' traffic is counted in the allocations' views.
struct Counters {
  struct PerKernel : KernelCounters {
    int64_t launches = 0;
  };

  /// Bytes by the devices that they go from and to.
  using Links = std::map<std::pair<int, int>, int64_t>;

  /// What the host has asked of the driver, counted when it asks.
  struct Calls {
    int64_t launches = 0;
    int64_t graphLaunches = 0;
    int64_t graphUpdates = 0;
    int64_t graphBuilds = 0;
    int64_t synchronizations = 0;
    int64_t allocations = 0;
    int64_t tensorMaps = 0;
    int64_t hostToDeviceBytes = 0;
    int64_t deviceToHostBytes = 0;
  };

  void count(int64_t Calls::*counter, int64_t amount = 1) {
    calls.*counter += isPaused ? 0 : amount;
  }

  std::string toJson(const AddressSpace &memory) const;
  void clear(AddressSpace &memory);

  /// Running grids refer to these, so none is ever removed.
  std::map<std::string, PerKernel> kernels;
  /// By copies and collectives.
  Links transferred;
  Calls calls;
  bool isPaused = false;
};

} // namespace diecast::simulator

#endif // DIECAST_LIB_SIMULATOR_DRIVER_COUNTERS_H
