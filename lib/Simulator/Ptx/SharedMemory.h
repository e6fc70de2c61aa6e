// A block's shared memory, which checks the order of its accesses.

#ifndef DIECAST_LIB_SIMULATOR_PTX_SHAREDMEMORY_H
#define DIECAST_LIB_SIMULATOR_PTX_SHAREDMEMORY_H

#include "Ptx/Order.h"

namespace diecast::simulator::ptx {

/// The way in which bytes are touched.
enum class Via : uint8_t {
  Nothing,
  Plain,
  /// Atomic or volatile. These do not race with each other.
  Strong,
  AsyncCopy,
  /// The rest are in the async proxy.
  BulkLoad,
  BulkStore,
  WarpGroup,
};

struct Touch {
  Time time = 0;
  int line = 0;
  /// Bit i stands for the agent `agent + i`.
  Mask lanes = 1;
  uint16_t agent = 0;
  Via via = Via::Nothing;
  /// The span of a tensor copy's or a wgmma's swizzle, which is 16 for none.
  uint8_t span = 0;
};

/// An access that is being made.
struct Accessor {
  const WarpOrder &order;
  int lane;
  Touch touch;
};

class SharedMemory {
public:
  explicit SharedMemory(uint32_t size) : data(size) {}

  void reset();

  /// `size` is a power of two up to 16.
  const std::byte *read(const Accessor &by, uint64_t address, unsigned size);
  void write(const Accessor &by, uint64_t address, unsigned size,
             const std::byte *from);

private:
  /// The history of 16, 4 or 1 bytes. An access to part of a cell splits it in
  /// four, and a write of all of it joins it again.
  struct Cell {
    Touch write;
    /// Which of `reads` hold a read since the write.
    uint64_t readers = 0;
    uint32_t children = 0;
    bool isSplit = false;
  };

  uint32_t locate(int lane, uint64_t address, unsigned size,
                  const char *verb) const;
  void split(uint32_t cell);
  Touch &getRead(int reader, uint32_t cell);
  template <unsigned Width, bool Joins>
  void visit(uint32_t cell, uint32_t offset, unsigned size, const auto &leaf);

  std::vector<std::byte> data;
  std::vector<Cell> cells;
  /// By cell, the last read of each warp, and of each warp group's wgmmas and
  /// bulk stores.
  std::array<std::vector<Touch>, maxWarps + 2 * maxWarpGroups> reads;
};

/// The passes beyond one in each phase that an access of `size` bytes takes.
int countBankConflicts(const Lanes<uint64_t> &addresses, Mask mask,
                       unsigned size);

} // namespace diecast::simulator::ptx

#endif // DIECAST_LIB_SIMULATOR_PTX_SHAREDMEMORY_H
