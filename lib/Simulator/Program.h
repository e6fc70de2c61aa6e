// A PTX module, and the running of its kernels.

#ifndef DIECAST_LIB_SIMULATOR_PROGRAM_H
#define DIECAST_LIB_SIMULATOR_PROGRAM_H

#include "Device.h"

#include <functional>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

namespace diecast::simulator {

struct KernelCounters {
  /// Each is counted once for a warp.
  int64_t instructions = 0;
  int64_t tensorCoreInstructions = 0;
  /// Passes over shared memory beyond the fewest that an access could take.
  int64_t bankConflicts = 0;
};

struct Launch {
  std::array<uint32_t, 3> grid{1, 1, 1};
  std::array<uint32_t, 3> block{1, 1, 1};
  uint32_t dynamicSharedBytes = 0;
  /// Laid out as Kernel::parameters says.
  std::vector<std::byte> parameters;
  /// Orders blocks, warps and the completion of asynchronous work.
  uint64_t seed = 0;
  int64_t residentBlocks = 2;
};

/// One launch of a kernel.
class Grid {
public:
  enum class Progress : uint8_t {
    Running,
    /// All that is left polls global memory or sleeps, so only another stream
    /// or the passing of time can move it on.
    Waiting,
    Done,
  };

  virtual ~Grid() = default;

  /// Runs for a short while. Throws Fault, which names the kernel, the PTX line
  /// and the thread; a deadlock within a block is one.
  virtual Progress advance() = 0;
};

class Kernel {
public:
  struct Parameter {
    size_t offset = 0;
    size_t size = 0;
  };

  virtual ~Kernel() = default;

  /// Throws Fault if the block does not fit the kernel's directives. The
  /// kernel, `device` and `counters` must outlive the grid.
  virtual std::unique_ptr<Grid> start(Launch launch, Device &device,
                                      KernelCounters &counters) const = 0;

  std::string name;
  std::vector<Parameter> parameters;
  uint32_t staticSharedBytes = 0;
};

/// Puts a module's variable in global memory, and returns its address.
using VariableAllocator = std::function<uint64_t(
    std::string_view name, std::span<const std::byte> contents)>;

/// Throws Fault for bad syntax, for a `.target` that a device of `capability`
/// cannot run, and by name for an instruction that is not simulated.
std::vector<std::unique_ptr<Kernel>>
loadProgram(std::string_view ptx, int capability,
            const VariableAllocator &allocate);

} // namespace diecast::simulator

#endif // DIECAST_LIB_SIMULATOR_PROGRAM_H
