// Packs blocks with known lifetimes into one stretch of memory.

#include "Runtime/Arena.h"

#include "diecast/Support/Arithmetic.h"
#include "diecast/Support/Error.h"

#include <map>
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
      if (gap->second >= bytes &&
          (best == gaps.end() || gap->second < best->second))
        best = gap;
    if (best == gaps.end())
      best = growFor(bytes);
    auto [offset, room] = *best;
    gaps.erase(best);
    if (room > bytes)
      gaps[offset + bytes] = room - bytes;
    return offset;
  }

  void release(int64_t offset, int64_t bytes) {
    if (auto next = gaps.find(offset + bytes); next != gaps.end()) {
      bytes += next->second;
      gaps.erase(next);
    }
    getGapEndingAt(offset)->second += bytes;
  }

private:
  using Gaps = std::map<int64_t, int64_t>;

  /// The gap that ends at `offset`, which is a new empty one if none does.
  Gaps::iterator getGapEndingAt(int64_t offset) {
    if (auto gap = gaps.lower_bound(offset); gap != gaps.begin()) {
      --gap;
      if (gap->first + gap->second == offset)
        return gap;
    }
    return gaps.emplace(offset, 0).first;
  }

  Gaps::iterator growFor(int64_t bytes) {
    auto gap = getGapEndingAt(top);
    gap->second = bytes;
    top = gap->first + bytes;
    if (top > maxElements)
      throw Error("the model's activations need more memory than any machine "
                  "has; use smaller inputs");
    return gap;
  }

  /// Offset to size.
  Gaps gaps;
  int64_t top = 0;
};

} // namespace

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
