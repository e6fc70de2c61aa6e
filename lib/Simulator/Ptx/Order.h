// Happens-before within a block, as vector clocks.

#ifndef DIECAST_LIB_SIMULATOR_PTX_ORDER_H
#define DIECAST_LIB_SIMULATOR_PTX_ORDER_H

#include "Ptx/Code.h"

namespace diecast::simulator::ptx {

inline constexpr int maxWarps = 32;
inline constexpr int warpsInGroup = 4;
inline constexpr int maxWarpGroups = maxWarps / warpsInGroup;
inline constexpr int maxMemoryBarriers = 120;

/// Each agent numbers its accesses with times that rise from 1.
using Time = int32_t;
/// For each agent, the time up to which its accesses are known to be over.
using Clock = std::vector<Time>;

void join(Clock &into, const Clock &other);

/// Numbers whatever can touch shared memory.
struct Agents {
  int threads;
  /// Whether the last two kinds exist.
  bool hasAsyncProxy;

  /// A thread's own number comes first. Then its cp.async copies.
  int getCopier(int thread) const { return threads + thread; }
  int getWarpGroup(int group) const { return 2 * threads + group; }
  /// The bulk loads that signal one mbarrier.
  int getLoader(int barrier) const {
    return getWarpGroup(maxWarpGroups) + barrier;
  }
  /// A thread's bulk stores.
  int getStorer(int thread) const {
    return getLoader(maxMemoryBarriers) + thread;
  }
  /// A thread's writes as the async proxy sees them.
  int getFenced(int thread) const { return getStorer(threads) + thread; }
  int getCount() const {
    return hasAsyncProxy ? getFenced(threads) : getStorer(0);
  }
};

/// Asynchronous work that each lane commits and waits for in groups.
class Groups {
public:
  void reset();
  Time issue() { return ++issued; }
  Time getIssued() const { return issued; }
  void commit(Mask mask);
  /// The time at which all but the last `pending` groups of a lane end.
  Time getEnd(int lane, size_t pending) const;
  void wait(Mask mask, size_t pending);

  Lanes<Time> waited{};

private:
  Time issued = 0;
  Lanes<std::vector<Time>> committed;
};

/// What one warp knows to be over. What a lane acquires, its whole warp knows;
/// what a lane does, its warp knows only after a `.sync` instruction.
class WarpOrder {
public:
  WarpOrder(Agents agents, int warp)
      : agents(agents), firstThread(warp * warpSize) {}

  void reset();
  void synchronise(Mask mask) { publish(known, mask); }
  void release(Clock &into, Mask mask);
  void acquire(const Clock &from) { join(known, from); }
  void fenceProxy(Mask mask);

  bool knows(int lane, int agent, Time time) const {
    int thread = firstThread + lane;
    return known[agent] >= time || agent == thread ||
           (agent == agents.getCopier(thread) && copies.waited[lane] >= time) ||
           (agent == agents.getStorer(thread) && stores.waited[lane] >= time);
  }

  const Agents agents;
  const int firstThread;
  Time now = 1;
  Clock known;
  Groups copies;
  Groups stores;

private:
  void publish(Clock &into, Mask mask);
};

} // namespace diecast::simulator::ptx

#endif // DIECAST_LIB_SIMULATOR_PTX_ORDER_H
