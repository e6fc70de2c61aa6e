// Memory for weights, handed out in rotation so that none is in a cache.

#ifndef DIECAST_TOOLS_DIECAST_BENCH_WEIGHTPOOL_H
#define DIECAST_TOOLS_DIECAST_BENCH_WEIGHTPOOL_H

#include <cstdint>
#include <cstdlib>
#include <memory>
#include <random>
#include <span>

namespace diecast::bench {

using AlignedMemory = std::unique_ptr<uint64_t[], void (*)(void *)>;

inline AlignedMemory allocateAligned(int64_t bytes) {
  constexpr int64_t page = 4096;
  return {static_cast<uint64_t *>(
              std::aligned_alloc(page, (bytes / page + 1) * page)),
          std::free};
}

class WeightPool {
public:
  static WeightPool &get() {
    static WeightPool pool;
    return pool;
  }

  /// The bytes that were handed out longest ago. They are normal, finite
  /// numbers in every element type, and as scales.
  std::span<const uint64_t> take(int64_t bytes) {
    int64_t count = bytes / sizeof(uint64_t);
    if (next + count > words)
      next = 0;
    next += count;
    return {memory.get() + next - count, memory.get() + next};
  }

private:
  WeightPool() {
    std::mt19937_64 random(std::random_device{}());
    for (int64_t i = 0; i < words; ++i)
      memory[i] = (random() & 0x8383838383838383) | 0x3838383838383838;
  }

  static constexpr int64_t words = (512 << 20) / sizeof(uint64_t);
  AlignedMemory memory = allocateAligned(words * sizeof(uint64_t));
  int64_t next = 0;
};

} // namespace diecast::bench

#endif // DIECAST_TOOLS_DIECAST_BENCH_WEIGHTPOOL_H
