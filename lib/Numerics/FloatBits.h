// The bit patterns of the plain and fp8 types, to and from fp32.
//
// Everything is branch-free, so that loops over these functions vectorise.

#ifndef DIECAST_LIB_NUMERICS_FLOATBITS_H
#define DIECAST_LIB_NUMERICS_FLOATBITS_H

#include "diecast/Numerics/DType.h"

#include <algorithm>
#include <bit>

namespace diecast {

constexpr uint32_t magnitudeMask = 0x7FFFFFFF;
constexpr uint32_t infinityBits = 0x7F800000;

/// A binary floating-point type no wider than fp32. `Max` and `Nan` are the
/// codes of the largest finite value and of a NaN. A type whose NaN is the
/// sign bit alone has no negative zero.
template <typename CodeType, int Mantissa, int Bias, uint32_t Max, uint32_t Nan>
struct FloatBits {
  using Code = CodeType;
  static constexpr int signShift = 32 - 8 * sizeof(Code);
  static constexpr uint32_t signBit = 0x80000000 >> signShift;
  static constexpr bool hasInfinity = Nan > Max + 1 && Nan != signBit;
  static constexpr int dropped = 23 - Mantissa;
  static constexpr uint32_t rebias = uint32_t(127 - Bias) << 23;
  /// The largest finite value, as fp32 bits.
  static constexpr uint32_t maxBits = (Max << dropped) + rebias;
  /// A number whose last place in fp32 is this type's smallest subnormal, so
  /// that adding it makes the processor round to a subnormal code.
  static constexpr uint32_t anchorBits = rebias + ((dropped + 1) << 23);

  static bool isZero(uint32_t code) {
    return (Nan == signBit ? code : code & (signBit - 1)) == 0;
  }

  static float decode(uint32_t code) {
    if constexpr (Bias == 127)
      return std::bit_cast<float>(code << signShift);
    uint32_t magnitude = code & (signBit - 1);
    float subnormal = std::bit_cast<float>(anchorBits + magnitude) -
                      std::bit_cast<float>(anchorBits);
    uint32_t bits = magnitude < (1u << Mantissa)
                        ? std::bit_cast<uint32_t>(subnormal)
                        : (magnitude << dropped) + rebias;
    bits = magnitude > Max || code == Nan ? 0x7FC00000 : bits;
    bits = hasInfinity && magnitude == Max + 1 ? infinityBits : bits;
    return std::bit_cast<float>(bits | (code & signBit) << signShift);
  }

  /// Rounds to nearest even. What is too large becomes the largest finite
  /// value if `saturate`, and else an infinity, where the type has one.
  static uint32_t encode(float value, bool saturate) {
    if constexpr (dropped == 0) {
      return std::bit_cast<uint32_t>(value);
    } else {
      uint32_t bits = std::bit_cast<uint32_t>(value);
      uint32_t magnitude = bits & magnitudeMask;
      uint32_t code = (magnitude - rebias + (1u << (dropped - 1)) - 1 +
                       (magnitude >> dropped & 1)) >>
                      dropped;
      if constexpr (Bias != 127) {
        float sum =
            std::bit_cast<float>(magnitude) + std::bit_cast<float>(anchorBits);
        code = magnitude < rebias + (1u << 23)
                   ? std::bit_cast<uint32_t>(sum) - anchorBits
                   : code;
      }
      bool infinite = hasInfinity && (!saturate || magnitude == infinityBits);
      code = std::min(code, Max + infinite);
      uint32_t sign = bits >> signShift & signBit;
      sign = Nan == signBit && code == 0 ? 0 : sign;
      return (magnitude > infinityBits ? Nan : code) | sign;
    }
  }
};

/// An MX scale: byte e is 2^(e - 127), and 255 is NaN.
inline float decodeE8M0(uint8_t code) {
  // The top bit of the mantissa makes 2^-127 of zero, and NaN of infinity.
  uint32_t top = code == 0 || code == 255 ? 1u << 22 : 0;
  return std::bit_cast<float>(uint32_t(code) << 23 | top);
}

/// Calls `function` with the FloatBits of a plain or fp8 type.
template <typename Function> auto withFloatBits(DType type, Function function) {
  switch (type) {
  case DType::BF16:
    return function(FloatBits<uint16_t, 7, 127, 0x7F7F, 0x7FC0>());
  case DType::F16:
    return function(FloatBits<uint16_t, 10, 15, 0x7BFF, 0x7E00>());
  case DType::E4M3:
    return function(FloatBits<uint8_t, 3, 7, 0x7E, 0x7F>());
  case DType::E5M2:
    return function(FloatBits<uint8_t, 2, 15, 0x7B, 0x7F>());
  case DType::E4M3FNUZ:
    return function(FloatBits<uint8_t, 3, 8, 0x7F, 0x80>());
  default:
    return function(FloatBits<uint32_t, 23, 127, 0x7F7FFFFF, 0x7FC00000>());
  }
}

} // namespace diecast

#endif // DIECAST_LIB_NUMERICS_FLOATBITS_H
