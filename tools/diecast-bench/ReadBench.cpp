// Measures how fast all cores together can read memory.

#include "WeightPool.h"

#include <benchmark/benchmark.h>

namespace diecast::bench {
namespace {

/// Touches one word of each cache line, so that no instruction set limits it.
/// Some processors need several streams to a core to reach their limit.
void read(benchmark::State &state) {
  constexpr int64_t bytes = 64 << 20;
  constexpr int64_t lineWords = 64 / sizeof(uint64_t);
  int64_t streams = state.range(0);
  WeightPool &pool = WeightPool::get();
  for ([[maybe_unused]] auto iteration : state) {
    std::span<const uint64_t> words = pool.take(bytes);
    int64_t length = words.size() / streams;
    uint64_t sum = 0;
#pragma omp parallel for schedule(static) reduction(+ : sum)
    for (int64_t word = 0; word < length; word += lineWords)
      for (int64_t stream = 0; stream < streams; ++stream)
        sum += words[stream * length + word];
    benchmark::DoNotOptimize(sum);
  }
  state.SetBytesProcessed(state.iterations() * bytes);
}

BENCHMARK(read)
    ->ArgName("streams")
    ->RangeMultiplier(2)
    ->Range(1, 8)
    ->UseRealTime()
    ->Unit(benchmark::kMillisecond);

} // namespace
} // namespace diecast::bench
