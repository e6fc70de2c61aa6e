// Chooses among the arena layouts so far, or makes one with room to spare.

#include "Plan/Layouts.h"

#include <algorithm>

namespace diecast {

/// Enough for prompts of several lengths, and the decoding after each.
constexpr size_t mostLayouts = 8;

/// A prompt's layout would hold a decoding step too, but would scatter its
/// small buffers over many pages.
constexpr double mostWaste = 1.5;

bool LayoutCache::Entry::holds(std::span<const ArenaBlock> wanted) const {
  return std::ranges::equal(
      wanted, blocks, [](const ArenaBlock &block, const ArenaBlock &room) {
        return block.bytes == 0 || (block.bytes <= room.bytes &&
                                    block.firstStep >= room.firstStep &&
                                    block.lastStep <= room.lastStep);
      });
}

const ArenaLayout &LayoutCache::get(std::span<const ArenaBlock> blocks,
                                    const std::vector<bool> &canGrow) {
  auto getRoom = [&](size_t i) {
    return canGrow[i] ? addSpareRoom(blocks[i].bytes) : blocks[i].bytes;
  };
  double totalBytes = 0;
  for (size_t i = 0; i < blocks.size(); ++i)
    totalBytes += double(getRoom(i));
  auto known = std::ranges::find_if(entries, [&](const Entry &entry) {
    return entry.totalBytes <= mostWaste * totalBytes && entry.holds(blocks);
  });
  if (known != entries.end()) {
    entries.splice(entries.begin(), entries, known);
    return known->layout;
  }

  std::vector<ArenaBlock> roomy(blocks.begin(), blocks.end());
  for (size_t i = 0; i < roomy.size(); ++i)
    roomy[i].bytes = getRoom(i);
  ArenaLayout layout = layOutArena(roomy, alignment);
  if (entries.size() == mostLayouts)
    entries.pop_back();
  entries.push_front({std::move(roomy), totalBytes, std::move(layout)});
  return entries.front().layout;
}

} // namespace diecast
