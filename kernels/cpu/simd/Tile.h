// The microkernel for many rows: a register tile of outer products.

#ifndef DIECAST_KERNELS_CPU_SIMD_TILE_H
#define DIECAST_KERNELS_CPU_SIMD_TILE_H

#include "simd/Vector.h"

namespace diecast::cpu {
namespace {

/// Every sum takes its terms in the order of the contraction, whatever the
/// size of the tile or the panel.
template <typename Target, int Rows, int Vectors>
void multiplyTile(const Word *broadcast, const Word *strip, int64_t spans,
                  Sums sums, bool accumulate, Prefetches &prefetches) {
  constexpr int lanes = Target::tiles.lanes;
  constexpr int unroll = Target::tiles.tileUnroll;
  Floats<Target> tile[Rows * Vectors] = {};
  if (accumulate) {
#pragma unroll
    for (int i = 0; i < Rows * Vectors; ++i)
      tile[i] = load<Floats<Target>>(sums.at(i / Vectors, i % Vectors * lanes));
  }

  auto [line, lastLine] = prefetches;
  for (int64_t span = 0; span < spans; ++span) {
#pragma nounroll
    for (int first = 0; first < spanWords; first += unroll) {
      if (line != lastLine)
        __builtin_prefetch(*line++);
#pragma unroll
      for (int step = 0; step < unroll; ++step) {
#pragma unroll
        for (int i = 0; i < Rows * Vectors; ++i)
          tile[i] = Target::multiplyAdd(
              load<Floats<Target>>(strip + i % Vectors * lanes),
              broadcast[i / Vectors * spanWords + step], tile[i]);
        strip += Vectors * lanes;
      }
      broadcast += unroll;
    }
    broadcast += (Rows - 1) * spanWords;
  }
  prefetches.next = line;

#pragma unroll
  for (int i = 0; i < Rows * Vectors; ++i)
    store(sums.at(i / Vectors, i % Vectors * lanes), tile[i]);
}

} // namespace
} // namespace diecast::cpu

#endif // DIECAST_KERNELS_CPU_SIMD_TILE_H
