// The microkernel that scales, biases, rounds and stores a row of sums.

#ifndef DIECAST_KERNELS_CPU_SIMD_EPILOGUE_H
#define DIECAST_KERNELS_CPU_SIMD_EPILOGUE_H

#include "simd/Vector.h"

namespace diecast::cpu {
namespace {

template <typename Target, DType Output, DType Result>
[[gnu::always_inline]] inline auto
finishVector(const Epilogue &epilogue, const float *sums, int64_t channel) {
  using Values = Floats<Target>;
  Values values =
      load<Values>(sums + channel) * load<Values>(epilogue.scales + channel) +
      load<Values>(epilogue.biases + channel);
  // Which NaN an instruction passes on depends on the order of its operands,
  // and so on the shape of the tile that a sum happened to fall in.
  constexpr float nan = std::numeric_limits<float>::quiet_NaN();
  values = __builtin_elementwise_abs(values) >= 0.0F ? values : Values(nan);
  if constexpr (Output != Result)
    values = roundTo<Target, Output>(values);
  return narrowTo<Target, Result>(values);
}

template <typename Target, DType Output, DType Result>
void finishRowAs(Epilogue epilogue, const float *sums, std::byte *result) {
  constexpr int lanes = Target::tiles.lanes;
  int64_t channel = 0;
  for (; channel + lanes <= epilogue.channels; channel += lanes) {
    auto values = finishVector<Target, Output, Result>(epilogue, sums, channel);
    store(result, values);
    result += sizeof(values);
  }
  if (channel == epilogue.channels)
    return;
  auto values = finishVector<Target, Output, Result>(epilogue, sums, channel);
  std::memcpy(result, &values,
              (epilogue.channels - channel) * sizeof(values) / lanes);
}

template <typename Target>
void finishRow(const Epilogue &epilogue, const float *sums, std::byte *result) {
  withPlainType(epilogue.output, [&]<DType Output>() {
    withPlainType(epilogue.resultType, [&]<DType Result>() {
      finishRowAs<Target, Output, Result>(epilogue, sums, result);
    });
  });
}

} // namespace
} // namespace diecast::cpu

#endif // DIECAST_KERNELS_CPU_SIMD_EPILOGUE_H
