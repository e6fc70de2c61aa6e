// Arena layouts with room to spare, which serve many input shapes.

#ifndef DIECAST_LIB_RUNTIME_PLAN_LAYOUTS_H
#define DIECAST_LIB_RUNTIME_PLAN_LAYOUTS_H

#include "Plan/Arena.h"

#include <list>

namespace diecast {

/// The room for a buffer that may grow. The constant lets a small one, such as
/// a mask, grow for many tokens.
inline int64_t addSpareRoom(int64_t bytes) {
  return bytes + bytes / 16 + (16 << 10);
}

/// While text is generated, a few buffers grow with each token. They grow into
/// their spare room, so all addresses stay as they were.
class LayoutCache {
public:
  explicit LayoutCache(int64_t alignment) : alignment(alignment) {}

  /// The latest layout that holds `blocks` without much waste, or else a new
  /// one, in which the blocks that `canGrow` have room to spare. It is valid
  /// until the next call. Throws Error if they outgrow any memory.
  const ArenaLayout &get(std::span<const ArenaBlock> blocks,
                         const std::vector<bool> &canGrow);

private:
  struct Entry {
    /// With their spare room.
    std::vector<ArenaBlock> blocks;
    double totalBytes = 0;
    ArenaLayout layout;

    bool holds(std::span<const ArenaBlock> wanted) const;
  };

  int64_t alignment;
  /// The one that was used last comes first.
  std::list<Entry> entries;
};

} // namespace diecast

#endif // DIECAST_LIB_RUNTIME_PLAN_LAYOUTS_H
