// A block's mbarrier objects, and the copies that will signal them.

#ifndef DIECAST_LIB_SIMULATOR_PTX_MEMORYBARRIERS_H
#define DIECAST_LIB_SIMULATOR_PTX_MEMORYBARRIERS_H

#include "Ptx/Order.h"

#include <deque>
#include <map>

namespace diecast::simulator::ptx {

class Block;

class MemoryBarriers {
public:
  struct Barrier {
    /// Work that is under way, and ends in the order in which it began.
    struct Signal {
      int agent;
      Time time;
      int64_t bytes;
      uint32_t arrivals;
    };

    bool isValid = false;
    /// Both outlast the object, as clocks do.
    int agent = 0;
    Time loads = 0;
    uint32_t expected = 0;
    int64_t pending = 0;
    int64_t bytes = 0;
    uint64_t phase = 0;
    /// What has been released to it, and how much of that in finished phases.
    Clock released;
    Clock completed;
    std::deque<Signal> signals;
  };

  explicit MemoryBarriers(Block &block) : block(block) {}

  void reset() { barriers.clear(); }
  void initialise(Warp &warp, int lane, uint64_t address, uint32_t count);
  /// Checks that it is valid, and that the lane can know so.
  Barrier &get(Warp &warp, int lane, uint64_t address);
  /// Ends the phase if nothing more is expected.
  void update(Barrier &barrier);
  /// Ends some work that is under way, if there is any.
  bool completeOne();
  std::string describe() const;

private:
  Block &block;
  std::map<uint64_t, Barrier> barriers;
};

} // namespace diecast::simulator::ptx

#endif // DIECAST_LIB_SIMULATOR_PTX_MEMORYBARRIERS_H
