// Applies scales that vary along the contraction, to words or to partial sums.

#ifndef DIECAST_KERNELS_CPU_SIMD_SCALES_H
#define DIECAST_KERNELS_CPU_SIMD_SCALES_H

#include "simd/Vector.h"

namespace diecast::cpu {
namespace {

/// Gives each word's values their true size: times the scale in its lane, and
/// unless that `HasFactor`, times the codec's factor. Of a pair, the second
/// value takes `oddScales`. As in decoding, a finite value stays finite in
/// fp32.
template <typename Codec, bool HasFactor, typename Values>
[[gnu::always_inline]] inline Values scaleWords(Values words, Values scales,
                                                Values oddScales) {
  if constexpr (Codec::tiles.valuesPerWord == 2) {
    return Codec::Target::scalePairs(words, scales, oddScales);
  } else if constexpr (HasFactor) {
    return words * scales;
  } else {
    constexpr float most = std::numeric_limits<float>::max();
    Values limit = __builtin_elementwise_abs(words);
    limit = limit > most ? limit : Values(most);
    Values product = words * Codec::factor * scales;
    product = product > limit ? limit : product;
    return product < -limit ? -limit : product;
  }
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
