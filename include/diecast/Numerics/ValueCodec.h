// The arithmetic of encoding one value, which the host and GPUs share.
//
// It uses no standard library, since a GPU has none.

#ifndef DIECAST_NUMERICS_VALUECODEC_H
#define DIECAST_NUMERICS_VALUECODEC_H

#include "diecast/Numerics/BitPatterns.h"

namespace diecast {

/// Magnitudes order as their bits do, and integer maxima vectorise.
inline int32_t getMagnitudeBits(float value) {
  return asBits(value) & magnitudeMask;
}

inline int32_t getFiniteMagnitudeBits(float value) {
  int32_t bits = getMagnitudeBits(value);
  return bits < int32_t(infinityBits) ? bits : 0;
}

/// The bits of the largest quotient that does not count as clipped. amax /
/// scale can round to just above the maximum, which is no loss. A scale that
/// was rounded down really cuts values off.
template <typename Bits>
constexpr int32_t getLargestUnclipped(bool isScaled, bool roundsScalesDown) {
  return !isScaled || roundsScalesDown ? Bits::largestHeld : infinityBits - 1;
}

template <typename Bits> bool isClipped(float quotient, int32_t clipsAbove) {
  constexpr int32_t clipsUpTo = infinityBits - Bits::hasInfinity;
  int32_t magnitude = getMagnitudeBits(quotient);
  return (magnitude > clipsAbove) & (magnitude <= clipsUpTo);
}

class Format;

/// How a format makes a group's scale.
struct ScaleRule {
  enum class Kind : uint8_t { Quotient, PowerAbove, PowerBelow };

  Kind kind = Kind::Quotient;
  /// The largest value of a code.
  float maxFinite = 1;

  /// Throws Error for planes that no rule makes.
  static ScaleRule get(const Format &format);

  /// For a group whose largest magnitude is the finite `amax`.
  float apply(float amax) const {
    switch (kind) {
    case Kind::Quotient: {
      float scale = amax / maxFinite;
      return amax == 0 ? 1 : scale < __FLT_MIN__ ? __FLT_MIN__ : scale;
    }
    case Kind::PowerAbove:
      // Transformer Engine multiplies, which can round otherwise than dividing.
      return decodeE8M0(
          (getMagnitudeBits(amax * (1 / maxFinite)) + (1 << 23) - 1) >> 23);
    case Kind::PowerBelow: {
      int32_t exponent = (getMagnitudeBits(amax) >> 23) -
                         (getMagnitudeBits(maxFinite) >> 23) + 127;
      return decodeE8M0(exponent > 0 ? exponent : 0);
    }
    }
    __builtin_unreachable();
  }
};

/// The byte of a scale that decodeE8M0 gave.
inline uint8_t encodeE8M0(float scale) { return getMagnitudeBits(scale) >> 23; }

/// A finite code gives a finite value.
inline float applyScale(float code, float scale) {
  float product = code * scale;
  bool overflowed = __builtin_isinf(product) && !__builtin_isinf(code);
  return overflowed ? __builtin_copysignf(__FLT_MAX__, product) : product;
}

/// What narrowing an fp64 value must know of the format that it is meant for.
struct Narrowing {
  /// True for an unscaled format other than fp32.
  bool roundsAgain = false;
  bool isBF16 = false;
  bool roundsScalesDown = false;

  static Narrowing get(const Format &format);

  /// See narrowDoubles. `Counts` has the members of Losses.
  template <typename Counts> float apply(double wide, Counts &losses) const {
    bool isFinite = __builtin_isfinite(wide);
    bool clips = isFinite && __builtin_fabs(wide) > __FLT_MAX__;
    float value = float(clips ? __builtin_copysign(__FLT_MAX__, wide) : wide);
    // bf16 takes FLT_MAX for a value that it holds. To `mxfp8:floor`, which may
    // clip, such a value is the infinity that it would be in fp32.
    losses.clipped += clips && (!roundsAgain || isBF16);
    losses.zeroed += !roundsAgain && wide != 0 && value == 0;
    losses.infinite += clips && roundsScalesDown;
    if (!roundsAgain || !isFinite || value == wide)
      return value;
    // Round to odd: an inexact value can then never pass for a tie.
    bool hasGrown = __builtin_fabsf(value) > __builtin_fabs(wide);
    return asFloat((asBits(value) - hasGrown) | 1);
  }
};

} // namespace diecast

#endif // DIECAST_NUMERICS_VALUECODEC_H
