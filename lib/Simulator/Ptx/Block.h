// A block of threads: what its warps share, and the turns that they take.

#ifndef DIECAST_LIB_SIMULATOR_PTX_BLOCK_H
#define DIECAST_LIB_SIMULATOR_PTX_BLOCK_H

#include "Ptx/MemoryBarriers.h"
#include "Ptx/Warp.h"

#include <random>

namespace diecast::simulator::ptx {

/// What the blocks of a launch have in common.
struct Context {
  const Code &code;
  Launch launch;
  Device &device;
  KernelCounters &counters;
  std::mt19937_64 random{launch.seed};
  /// Something has happened that a sleeping thread could be waiting for.
  bool hasProgressed = false;
  /// The allocations last used, to save asking the device.
  std::array<Region *, 4> regions{};
};

class Block {
public:
  static constexpr int barrierCount = 16;

  explicit Block(Context &context);

  void start(std::array<uint32_t, 3> newIndex);
  Grid::Progress advance();

  Place getPlace(uint32_t thread) const {
    return {context.launch, index, thread};
  }
  std::string describe() const;

  /// At a barrier for `threads`, or for all if 0. Lanes in `votes` count
  /// towards a reduction.
  void arrive(Warp &warp, uint32_t id, uint32_t threads, bool waits,
              Mask votes);
  void retire(Warp &warp);
  /// Lets spinning warps look again.
  void notify();

  Context &context;
  const int threadCount;
  const Agents agents;
  SharedMemory shared;
  MemoryBarriers memoryBarriers;
  std::vector<Warp> warps;

private:
  struct Barrier {
    uint32_t threads = 0;
    uint32_t arrivedWarps = 0;
    /// A bit for each warp.
    uint32_t waiting = 0;
    uint32_t voters = 0;
    uint32_t votes = 0;
    Clock clock;
  };

  void releaseIfComplete(Barrier &barrier);
  int runRound();
  bool isAnyIn(Warp::State state) const;
  [[noreturn]] void failDeadlock() const;

  std::array<uint32_t, 3> index{};
  std::array<Barrier, barrierCount> barriers;
  std::vector<Warp *> turns;
  uint32_t liveWarps = 0;
  /// What warps did before they exited.
  Clock retired;
  int fruitlessSpins = 0;
};

/// `bar.red`'s variants.
enum BarrierReduction : uint8_t { NoReduction, Count, All, Any };

} // namespace diecast::simulator::ptx

#endif // DIECAST_LIB_SIMULATOR_PTX_BLOCK_H
