// Packs blocks with known lifetimes into one stretch of memory.

#include "Plan/Arena.h"

#include "diecast/Support/Arithmetic.h"
#include "diecast/Support/Error.h"

#include <algorithm>
#include <utility>

namespace diecast {
namespace {

/// Best fit. Few gaps exist at any time, so searching them all is cheap, and
/// planning grows no faster than the schedule.
class Allocator {
public:
  int64_t getTop() const { return top; }

  int64_t allocate(int64_t bytes) {
    auto best = gaps.end();
    for (auto gap = gaps.begin(); gap != gaps.end(); ++gap)
      if (gap->bytes >= bytes &&
          (best == gaps.end() || gap->bytes < best->bytes))
        best = gap;
    if (best == gaps.end())
      best = growFor(bytes);
    int64_t offset = std::exchange(best->offset, best->offset + bytes);
    best->bytes -= bytes;
    if (best->bytes == 0)
      gaps.erase(best);
    return offset;
  }

  void release(int64_t offset, int64_t bytes) {
    auto gap = getGapEndingAt(offset);
    gap->bytes += bytes;
    if (auto next = gap + 1;
        next != gaps.end() && next->offset == offset + bytes) {
      gap->bytes += next->bytes;
      gaps.erase(next);
    }
  }

private:
  struct Gap {
    int64_t offset;
    int64_t bytes;
  };
  using Gaps = std::vector<Gap>;

  /// The gap that ends at `offset`, which is a new empty one if none does.
  Gaps::iterator getGapEndingAt(int64_t offset) {
    auto next = std::ranges::lower_bound(gaps, offset, {}, &Gap::offset);
    if (next != gaps.begin() && next[-1].offset + next[-1].bytes == offset)
      return next - 1;
    return gaps.insert(next, {offset, 0});
  }

  Gaps::iterator growFor(int64_t bytes) {
    auto gap = getGapEndingAt(top);
    gap->bytes = bytes;
    top = gap->offset + bytes;
    checkArenaBytes(top);
    return gap;
  }

  /// In order of offset.
  Gaps gaps;
  int64_t top = 0;
};

} // namespace

void checkArenaBytes(int64_t bytes) {
  if (bytes > maxElements)
    throw Error("the model's activations need more memory than any machine "
                "has; use smaller inputs");
}

ArenaLayout layOutArena(std::span<const ArenaBlock> blocks, int64_t alignment) {
  // Event 2i is block i's beginning, and 2i + 1 its end. Each moment has a list
  // of them, and within a step, blocks begin before any ends.
  std::vector<int64_t> firsts, nexts(2 * blocks.size());
  for (int64_t event = std::ssize(nexts); event-- > 0;) {
    const ArenaBlock &block = blocks[event / 2];
    if (block.bytes == 0)
      continue;
    size_t moment = event % 2 ? 2 * block.lastStep + 1 : 2 * block.firstStep;
    firsts.resize(std::max(firsts.size(), moment + 1), -1);
    nexts[event] = std::exchange(firsts[moment], event);
  }

  Allocator allocator;
  std::vector<int64_t> offsets(blocks.size());
  for (int64_t first : firsts)
    for (int64_t event = first; event >= 0; event = nexts[event]) {
      int64_t bytes = roundUp(blocks[event / 2].bytes, alignment);
      if (event % 2)
        allocator.release(offsets[event / 2], bytes);
      else
        offsets[event / 2] = allocator.allocate(bytes);
    }
  return {std::move(offsets), allocator.getTop()};
}

} // namespace diecast
