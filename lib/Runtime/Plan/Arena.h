// Packs blocks with known lifetimes into one stretch of memory.

#ifndef DIECAST_LIB_RUNTIME_PLAN_ARENA_H
#define DIECAST_LIB_RUNTIME_PLAN_ARENA_H

#include <cstdint>
#include <span>
#include <vector>

namespace diecast {

struct ArenaBlock {
  int64_t bytes = 0;
  /// It is live during both of these steps, and those between.
  int64_t firstStep = 0;
  int64_t lastStep = 0;
};

struct ArenaLayout {
  static constexpr int64_t alignment = 64;

  /// For each block.
  std::vector<int64_t> offsets;
  int64_t bytes = 0;
};

/// Throws Error if no memory is so large.
void checkArenaBytes(int64_t bytes);

/// Blocks that are live together do not overlap. Throws Error if they outgrow
/// any memory.
ArenaLayout layOutArena(std::span<const ArenaBlock> blocks,
                        int64_t alignment = ArenaLayout::alignment);

} // namespace diecast

#endif // DIECAST_LIB_RUNTIME_PLAN_ARENA_H
