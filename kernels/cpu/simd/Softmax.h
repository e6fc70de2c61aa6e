// The microkernel that turns a row of attention's scores into probabilities.

#ifndef DIECAST_KERNELS_CPU_SIMD_SOFTMAX_H
#define DIECAST_KERNELS_CPU_SIMD_SOFTMAX_H

#include "simd/Vector.h"

namespace diecast::cpu {
namespace {

/// For x up to 0, within 2 ulp. NaN stays NaN, and a subnormal result is zero.
template <typename Target>
[[gnu::always_inline]] inline Floats<Target> exponential(Floats<Target> x) {
  // Adding this leaves a whole number in the low bits.
  constexpr float shifter = 0x1.8p23F;
  Floats<Target> shifted = Target::multiplyAdd(x, 0x1.715476p0F, shifter);
  Floats<Target> twos = shifted - shifter;
  // ln 2 in two parts, of which the first times `twos` is exact.
  Floats<Target> rest = Target::multiplyAdd(twos, -0x1.62e4p-1F, x);
  rest = Target::multiplyAdd(twos, -0x1.7f7d1cp-20F, rest);
  Floats<Target> series = 1.0F / 5040;
#pragma unroll
  for (float term :
       {1.0F / 720, 1.0F / 120, 1.0F / 24, 1.0F / 6, 0.5F, 1.0F, 1.0F})
    series = Target::multiplyAdd(series, rest, term);
  auto power =
      bitCast<Floats<Target>>((bitCast<Bits<Target>>(shifted) + 127U) << 23);
  return x < -87.3F ? Floats<Target>(0.0F) : series * power;
}

template <typename Target, DType Type>
[[gnu::always_inline]] inline void storeNext(std::byte *&result,
                                             Floats<Target> values) {
  auto narrow = narrowTo<Target, Type>(values);
  store(result, narrow);
  result += sizeof(narrow);
}

template <typename Target, DType Type, bool DividesLater>
float softmaxRowAs(Softmax softmax, float *scores, std::byte *result) {
  using Values = Floats<Target>;
  constexpr int lanes = Target::tiles.lanes;
  constexpr float hidden = -std::numeric_limits<float>::infinity();

  Values peaks = softmax.safe ? std::numeric_limits<float>::lowest() : hidden;
  for (int64_t key = 0; key < softmax.keys; key += lanes) {
    auto biases = load<Values>(softmax.biases + key);
    Values values = biases == hidden
                        ? biases
                        : load<Values>(scores + key) * softmax.scale + biases;
    peaks = values > peaks ? values : peaks;
    store(scores + key, values);
  }

  float peak = __builtin_reduce_max(peaks);
  Values totals = 0.0F;
  for (int64_t first = 0; first < softmax.keys; first += stretchValues) {
    int64_t end = std::min(first + stretchValues, softmax.keys);
    Values sums = 0.0F;
    for (int64_t key = first; key < end; key += lanes) {
      Values powers = exponential<Target>(load<Values>(scores + key) - peak);
      sums += powers;
      if constexpr (DividesLater)
        storeNext<Target, Type>(result, powers);
      else
        store(scores + key, powers);
    }
    totals += sums;
  }

  // Any row that sees a key sums to at least 1, the power of its own peak. One
  // whose keys are all hidden sums to NaN, unless it is safe.
  float total = addLanes<lanes>(totals);
  float inverse = total == 0 ? 0 : 1 / total;
  if constexpr (DividesLater)
    return inverse;
  for (int64_t key = 0; key < softmax.keys; key += lanes)
    storeNext<Target, Type>(result, load<Values>(scores + key) * inverse);
  return 1;
}

template <typename Target>
float softmaxRow(const Softmax &softmax, float *scores, std::byte *result) {
  return withPlainType(softmax.type, [&]<DType Type>() {
    return softmax.dividesLater
               ? softmaxRowAs<Target, Type, true>(softmax, scores, result)
               : softmaxRowAs<Target, Type, false>(softmax, scores, result);
  });
}

} // namespace
} // namespace diecast::cpu

#endif // DIECAST_KERNELS_CPU_SIMD_SOFTMAX_H
