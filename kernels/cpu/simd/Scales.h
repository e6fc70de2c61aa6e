// Applies scales that vary along the contraction, to words or to partial sums.

#ifndef DIECAST_KERNELS_CPU_SIMD_SCALES_H
#define DIECAST_KERNELS_CPU_SIMD_SCALES_H

#include "cpu/simd/Vector.h"

namespace diecast::cpu {
namespace {

/// Multiplies the values of each word by the scale in its lane.
template <typename Target>
[[gnu::always_inline]] inline Floats<Target> scaleWords(Floats<Target> words,
                                                        Floats<Target> scales) {
  if constexpr (Target::tiles.valuesPerWord == 2)
    return Target::scalePairs(words, scales);
  else
    return words * scales;
}

/// partial * scales + sums, all in fp32 whatever the target's words are.
template <typename Target>
[[gnu::always_inline]] inline Floats<Target> scaleAndAdd(Floats<Target> partial,
                                                         Floats<Target> scales,
                                                         Floats<Target> sums) {
  if constexpr (Target::tiles.valuesPerWord == 2)
    return Target::Fp32::multiplyAdd(partial, scales, sums);
  else
    return Target::multiplyAdd(partial, scales, sums);
}

template <typename Target>
void addScaled(float *partial, const float *scales, int64_t channels,
               float *sums) {
  using Values = Floats<Target>;
  for (int64_t at = 0; at < channels; at += Target::tiles.lanes) {
    store(sums + at, scaleAndAdd<Target>(load<Values>(partial + at),
                                         load<Values>(scales + at),
                                         load<Values>(sums + at)));
    store(partial + at, Values(0));
  }
}

/// Has a copy for each target, since with one row of input there is a scale to
/// widen every few cycles.
template <typename Target>
void widenE8M0(const std::byte *__restrict codes, int64_t count,
               float *__restrict scales) {
  for (int64_t i = 0; i < count; ++i)
    scales[i] = decodeE8M0(uint8_t(codes[i]));
}

} // namespace
} // namespace diecast::cpu

#endif // DIECAST_KERNELS_CPU_SIMD_SCALES_H
