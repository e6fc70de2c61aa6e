// The microkernels for any processor, on 128-bit vectors.

#include "simd/Engine.h"

namespace diecast::cpu {
namespace {

/// Converts fp16 by hand: without an instruction for it, the compiler calls a
/// library once for every element.
struct Portable {
  static constexpr Tiles tiles = portableTiles;
  using Values = Vector<float, tiles.lanes>;
  using Wide = Vector<uint32_t, tiles.lanes>;
  using Narrow = Vector<uint16_t, tiles.lanes>;

  /// The difference between the exponent biases, in fp32's exponent field.
  static constexpr uint32_t rebias = (127U - 15U) << 23;
  static constexpr int extraBits = 23 - 10;
  /// A float whose last place is that of an fp16 subnormal.
  static constexpr float subnormalBase = 0.5F;

  static Values multiplyAdd(Values a, Values b, Values sums) {
    return a * b + sums;
  }

  static Values widenFp16(Narrow halves) {
    auto bits = convert<Wide>(halves);
    Wide magnitude = bits & 0x7fffU;
    Wide normal = (magnitude << extraBits) + rebias;
    normal = magnitude >= 0x7c00U ? normal + rebias : normal;
    Values subnormal =
        bitCast<Values>(magnitude | bitCast<uint32_t>(subnormalBase)) -
        subnormalBase;
    return bitCast<Values>(
        (magnitude < 0x0400U ? bitCast<Wide>(subnormal) : normal) |
        (bits & 0x8000U) << 16);
  }

  static Narrow narrowToFp16(Values values) {
    auto bits = bitCast<Wide>(values);
    Wide magnitude = bits & 0x7fffffffU;
    Wide normal =
        (magnitude - rebias + 0xfffU + ((magnitude >> extraBits) & 1U)) >>
        extraBits;
    // The addition does the rounding.
    Wide subnormal = bitCast<Wide>(bitCast<Values>(magnitude) + subnormalBase) -
                     bitCast<uint32_t>(subnormalBase);
    Wide half = magnitude < bitCast<uint32_t>(0x1p-14F) ? subnormal : normal;
    half = magnitude >= bitCast<uint32_t>(0x1p16F) ? Wide(0x7c00U) : half;
    half = magnitude > 0x7f800000U ? Wide(0x7e00U) : half;
    return convert<Narrow>(half | (bits >> 16 & 0x8000U));
  }
};

} // namespace

constinit const Backend portableBackend{&engineFor<Portable>};

} // namespace diecast::cpu
