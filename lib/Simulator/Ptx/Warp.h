// 32 threads: their registers, and the paths that they take.

#ifndef DIECAST_LIB_SIMULATOR_PTX_WARP_H
#define DIECAST_LIB_SIMULATOR_PTX_WARP_H

#include "Ptx/RegisterWatch.h"
#include "Ptx/SharedMemory.h"

namespace diecast::simulator::ptx {

class Block;

class Warp {
public:
  enum class State : uint8_t {
    Ready,
    /// At a `.sync` instruction that some of its lanes have not reached.
    Gathering,
    /// Until something happens in the block.
    Spinning,
    /// Until the world outside the block has had a turn.
    Asleep,
  };

  Warp(Block &block, int index);

  void start();
  /// Runs up to `budget` instructions, and returns how many it ran.
  int run(int budget);
  bool isDone() const { return !live; }
  bool isIn(State state) const;
  void wake(State state);
  /// Where it stands, for the report of a deadlock.
  std::string describeWait() const;

  template <typename T> T get(Row row, int lane) const {
    if constexpr (sizeof(T) == 8)
      return std::bit_cast<T>(rows[row][lane] | uint64_t(rows[row + 1][lane])
                                                    << 32);
    else if constexpr (sizeof(T) == 4)
      return std::bit_cast<T>(rows[row][lane]);
    else
      return T(rows[row][lane]);
  }

  /// Sets the lanes in `mask` to `compute(lane)`, which is called for all lanes
  /// so that the loop vectorises.
  [[gnu::always_inline]] void set(Row row, Mask mask, const auto &compute) {
    using T = decltype(compute(0));
    Lanes<uint32_t> low, high;
    for (int lane = 0; lane < warpSize; ++lane) {
      if constexpr (sizeof(T) == 8) {
        auto bits = std::bit_cast<uint64_t>(compute(lane));
        low[lane] = bits;
        high[lane] = bits >> 32;
      } else if constexpr (sizeof(T) == 4) {
        low[lane] = std::bit_cast<uint32_t>(compute(lane));
      } else {
        low[lane] = int32_t(compute(lane));
      }
    }
    setRow(row, mask, low);
    if constexpr (sizeof(T) == 8)
      setRow(row + 1, mask, high);
  }

  const Lanes<uint32_t> &getRow(Row row) const { return rows[row]; }
  void setRow(Row row, Mask mask, const Lanes<uint32_t> &values) {
    if (mask == allLanes)
      rows[row] = values;
    else
      blend(row, mask, values);
  }

  /// The lanes in which a predicate holds.
  Mask getMask(Row row, bool negate = false) const {
    Mask mask = 0;
    for (int lane = 0; lane < warpSize; ++lane)
      mask |= (rows[row][lane] & 1) << lane;
    return negate ? ~mask : mask;
  }

  Accessor getAccessor(int lane, Via via) const {
    return {order,
            lane,
            {order.now, current->line, Mask(1) << lane,
             uint16_t(order.firstThread), via}};
  }
  /// For an access by an asynchronous agent, which `lane` starts.
  Accessor getAccessor(int lane, Via via, int agent, Time time) const {
    return {order, lane, {time, current->line, 1, uint16_t(agent), via}};
  }

  /// These act on the lanes that are running.
  void jump(Mask mask, uint32_t target);
  void exit(Mask mask);
  void sleep();
  /// After a wait within the block has failed, or has succeeded.
  void spin();
  void endSpin() { path.failedWait = nullptr; }
  /// Spins, and then runs the instruction again.
  void retry();
  /// Notes a look at something that the outside can change, and sleeps if the
  /// same look is made again and again.
  void poll(uint64_t address);
  void stopAtBarrier();

  Block &block;
  const int index;
  /// The lanes that have not exited.
  Mask live = 0;
  /// The block-wide barrier at which the warp waits.
  const Instruction *barrier = nullptr;
  WarpOrder order;
  RegisterWatch watch;
  /// Each lane's local memory, one after another.
  std::vector<std::byte> local;
  std::vector<ByteState> localStates;

private:
  /// Lanes that are at the same instruction.
  struct Path {
    uint32_t next = 0;
    Mask lanes = 0;
    State state = State::Ready;
    const Instruction *failedWait = nullptr;
  };

  struct alignas(64) AlignedRow : Lanes<uint32_t> {
    void operator=(const Lanes<uint32_t> &values) {
      Lanes<uint32_t>::operator=(values);
    }
  };

  void blend(Row row, Mask mask, const Lanes<uint32_t> &values);
  void park(const Path &added);
  bool resume();
  bool meetAcrossPaths();
  Mask getMembers(const Instruction &instruction, Mask mask) const;
  bool gather(Mask mask);
  int runPath(int budget);
  void suspend(State state);

  const Code &code;
  std::vector<AlignedRow> rows;
  /// The path that runs, up to the instruction `stop`, and the others.
  Path path;
  uint32_t stop = 0;
  std::vector<Path> parked;
  const Instruction *current = nullptr;
  /// The last few places polled, with how often.
  std::vector<std::pair<uint64_t, int>> polls;
};

} // namespace diecast::simulator::ptx

#endif // DIECAST_LIB_SIMULATOR_PTX_WARP_H
