// Exact conversion between float formats, written to vectorise.

#ifndef DIECAST_LIB_SIMULATOR_PTX_FLOATS_H
#define DIECAST_LIB_SIMULATOR_PTX_FLOATS_H

#include "Ptx/Code.h"

#include <algorithm>
#include <cmath>

namespace diecast::simulator::ptx {

/// A format of 16 bits or fewer.
template <int ExponentBits, int FractionBits, bool HasInfinity = true>
struct Narrow {
  static constexpr int bits = 1 + ExponentBits + FractionBits;
  static constexpr uint32_t sign = 1u << (bits - 1);
  static constexpr uint32_t nan = sign - 1;
  static constexpr uint32_t leastNormal = 1u << FractionBits;
  static constexpr uint32_t largest = HasInfinity ? nan - leastNormal : nan - 1;
  static constexpr int bias = (1 << (ExponentBits - 1)) - 1;

  /// Ignores the upper bits.
  static float widen(uint32_t code) {
    if constexpr (ExponentBits == 8)
      return std::bit_cast<float>(code << 16);
    uint32_t magnitude = code & nan;
    uint32_t shifted = magnitude << (23 - FractionBits);
    constexpr auto unit = std::bit_cast<float>(
        uint32_t(std::max(128 - bias - FractionBits, 0)) << 23);
    uint32_t wide =
        magnitude < leastNormal
            ? std::bit_cast<uint32_t>(float(int32_t(magnitude)) * unit)
        : magnitude > largest ? shifted | 0x7f800000
                              : shifted + ((127 - bias) << 23);
    return std::bit_cast<float>(wide | (code & sign) << (32 - bits));
  }

  /// Rounds as the host is set to, which `mode.rounding` must match. A result
  /// beyond the range becomes the largest if `isFinite`.
  static uint32_t narrow(double value, const Mode &mode,
                         bool isFinite = false) {
    // Adding a power of two whose last place is the result's leaves the rounded
    // significand in the sum's low bits.
    double bounded = std::clamp(value, -0x1p200, 0x1p200);
    auto high = uint32_t(std::bit_cast<uint64_t>(bounded) >> 32);
    int32_t exponent = std::max<int32_t>(high >> 20 & 0x7ff, 1024 - bias);
    uint32_t power = (high & 0x80000000) | (exponent + 52 - FractionBits) << 20;
    double sum = bounded + std::bit_cast<double>(uint64_t(power) << 32);
    uint32_t code = ((exponent - (1024 - bias)) << FractionBits) +
                    uint32_t(std::bit_cast<uint64_t>(sum));
    bool isNegative = high >> 31;
    bool roundsIn =
        (mode.rounding == Rounding::Zero) |
        (mode.rounding == (isNegative ? Rounding::Up : Rounding::Down));
    code =
        std::min(code, largest + !(isFinite | (roundsIn & !std::isinf(value))));
    return std::isnan(value) ? nan : code | (isNegative ? sign : 0);
  }

  static uint32_t flush(const Mode &mode, uint32_t code) {
    return (mode.ftz & ((code & nan) < leastNormal)) ? code & sign : code;
  }
};

using F16 = Narrow<5, 10>;
using BF16 = Narrow<8, 7>;
using E5M2 = Narrow<5, 2>;
using E4M3 = Narrow<4, 3, false>;

/// Applies `.ftz`, which leaves doubles alone.
inline float flush(const Mode &mode, float value) {
  return (mode.ftz & (std::abs(value) < 0x1p-126f)) ? std::copysign(0.0f, value)
                                                    : value;
}
inline double flush(const Mode &, double value) { return value; }

/// Applies `.sat` and `.relu`.
template <typename T> T clampResult(const Mode &mode, T value) {
  value =
      ((mode.sat & !(value > 0)) | (mode.relu & (value <= 0))) ? T(0) : value;
  return (mode.sat & (value > 1)) ? T(1) : value;
}

/// What an instruction leaves in its destination.
inline float finishResult(const Mode &mode, float value) {
  value = clampResult(mode, flush(mode, value));
  return std::isnan(value) ? std::bit_cast<float>(0x7fffffff) : value;
}
inline double finishResult(const Mode &mode, double value) {
  return clampResult(mode, value);
}

} // namespace diecast::simulator::ptx

#endif // DIECAST_LIB_SIMULATOR_PTX_FLOATS_H
