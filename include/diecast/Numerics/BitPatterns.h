// The bit patterns of the dtypes that weights are encoded in, to and from fp32.
//
// Everything is branch-free, so that loops over these functions vectorise. It
// uses no standard library, since it is compiled for GPUs too.

#ifndef DIECAST_NUMERICS_BITPATTERNS_H
#define DIECAST_NUMERICS_BITPATTERNS_H

#include "diecast/Numerics/DType.h"

namespace diecast {

[[gnu::always_inline]] constexpr float asFloat(uint32_t bits) {
  return __builtin_bit_cast(float, bits);
}

[[gnu::always_inline]] constexpr uint32_t asBits(float value) {
  return __builtin_bit_cast(uint32_t, value);
}

constexpr uint32_t magnitudeMask = 0x7FFFFFFF;
constexpr uint32_t infinityBits = 0x7F800000;

/// A binary floating-point type no wider than fp32. `Max` and `Nan` are the
/// codes of the largest finite value and of a NaN. A type whose NaN is the
/// sign bit alone has no negative zero.
///
/// The encoders on the host and on GPUs need only Code, hasInfinity, maxBits,
/// largestHeld, isZero, decode and encode, so a type that is no float needs no
/// more.
template <typename CodeType, int Mantissa, int Bias, uint32_t Max, uint32_t Nan>
struct FloatBits {
  using Code = CodeType;
  static constexpr int signShift = 32 - 8 * sizeof(Code);
  static constexpr uint32_t signBit = 0x80000000 >> signShift;
  static constexpr int mantissaBits = Mantissa;
  static constexpr uint32_t maxCode = Max;
  static constexpr bool hasNegativeZero = Nan != signBit;
  static constexpr bool hasInfinity = Nan > Max + 1 && hasNegativeZero;
  static constexpr int dropped = 23 - Mantissa;
  static constexpr uint32_t rebias = uint32_t(127 - Bias) << 23;
  /// The largest finite value, as fp32 bits.
  static constexpr uint32_t maxBits = (Max << dropped) + rebias;
  /// The bits of the largest magnitude that saturating changes no more than
  /// rounding does, where a tie goes to the even code. In a type with fp32's
  /// exponents, that is any finite one.
  static constexpr int32_t largestHeld =
      rebias == 0 ? infinityBits - 1 : maxBits + (1 << dropped) / 2 - (Max & 1);
  /// A number whose last place in fp32 is this type's smallest subnormal, so
  /// that adding it makes the processor round to a subnormal code.
  static constexpr uint32_t anchorBits = rebias + ((dropped + 1) << 23);

  static bool isZero(uint32_t code) {
    return (hasNegativeZero ? code & (signBit - 1) : code) == 0;
  }

  static constexpr float decode(uint32_t code) {
    if constexpr (Bias == 127)
      return asFloat(code << signShift);
    uint32_t magnitude = code & (signBit - 1);
    float subnormal = asFloat(anchorBits + magnitude) - asFloat(anchorBits);
    uint32_t bits = magnitude < (1u << Mantissa)
                        ? asBits(subnormal)
                        : (magnitude << dropped) + rebias;
    bits = magnitude > Max || code == Nan ? 0x7FC00000 : bits;
    bits = hasInfinity && magnitude == Max + 1 ? infinityBits : bits;
    return asFloat(bits | (code & signBit) << signShift);
  }

  /// Rounds to nearest even. What is too large becomes the largest finite
  /// value if `saturate`, and else an infinity, where the type has one.
  static uint32_t encode(float value, bool saturate) {
    if constexpr (dropped == 0) {
      return asBits(value);
    } else {
      uint32_t bits = asBits(value);
      uint32_t magnitude = bits & magnitudeMask;
      uint32_t code = (magnitude - rebias + (1u << (dropped - 1)) - 1 +
                       (magnitude >> dropped & 1)) >>
                      dropped;
      if constexpr (Bias != 127) {
        float sum = asFloat(magnitude) + asFloat(anchorBits);
        code =
            magnitude < rebias + (1u << 23) ? asBits(sum) - anchorBits : code;
      }
      bool infinite = hasInfinity && (!saturate || magnitude == infinityBits);
      code = code < Max + infinite ? code : Max + infinite;
      uint32_t sign = bits >> signShift & signBit;
      sign = !hasNegativeZero && code == 0 ? 0 : sign;
      return (magnitude > infinityBits ? Nan : code) | sign;
    }
  }
};

/// An MX scale: byte e is 2^(e - 127), and 255 is NaN.
inline float decodeE8M0(uint8_t code) {
  // The top bit of the mantissa makes 2^-127 of zero, and NaN of infinity.
  uint32_t top = code == 0 || code == 255 ? 1u << 22 : 0;
  return asFloat(uint32_t(code) << 23 | top);
}

using F32Bits = FloatBits<uint32_t, 23, 127, 0x7F7FFFFF, 0x7FC00000>;
using BF16Bits = FloatBits<uint16_t, 7, 127, 0x7F7F, 0x7FC0>;
using F16Bits = FloatBits<uint16_t, 10, 15, 0x7BFF, 0x7E00>;
using E4M3Bits = FloatBits<uint8_t, 3, 7, 0x7E, 0x7F>;
using E5M2Bits = FloatBits<uint8_t, 2, 15, 0x7B, 0x7F>;
using E4M3FNUZBits = FloatBits<uint8_t, 3, 8, 0x7F, 0x80>;

/// Calls `function` with the bit patterns of `type`.
template <typename Function>
constexpr auto withBitPatterns(DType type, Function function) {
  if (type == DType::F32)
    return function(F32Bits());
  if (type == DType::BF16)
    return function(BF16Bits());
  if (type == DType::F16)
    return function(F16Bits());
  if (type == DType::E4M3)
    return function(E4M3Bits());
  if (type == DType::E5M2)
    return function(E5M2Bits());
  if (type == DType::E4M3FNUZ)
    return function(E4M3FNUZBits());
  refuseDType(type, "encode or decode values in");
}

/// True of the bit patterns of an fp8 type.
template <typename Bits>
concept Fp8Bits = Bits::mantissaBits > 0 && Bits::signBit == 0x80;

} // namespace diecast

#endif // DIECAST_NUMERICS_BITPATTERNS_H
