// Widens stored values to words: a span in registers, or runs into a panel.

#ifndef DIECAST_KERNELS_CPU_SIMD_DECODE_H
#define DIECAST_KERNELS_CPU_SIMD_DECODE_H

#include "cpu/simd/Scales.h"

namespace diecast::cpu {
namespace {

/// Loads a vector of values as fp32, rounded to `Compute`.
///
/// fp8 goes through fp16, whose subnormals line up with its own and widen at
/// full speed; as fp32 subnormals they would stall Intel's multipliers. Moving
/// the bits leaves the exponent's bias as it was: see Codec::factor.
template <typename Target, DType Element, DType Compute>
[[gnu::always_inline]] inline Floats<Target>
loadFloats(const std::byte *bytes) {
  if constexpr (Element == DType::F32) {
    return roundTo<Target, Compute>(load<Floats<Target>>(bytes));
  } else if constexpr (Element == DType::BF16) {
    return roundTo<Target, Compute>(bitCast<Floats<Target>>(
        convert<Bits<Target>>(load<Halves<Target>>(bytes)) << 16));
  } else if constexpr (Element == DType::F16) {
    return roundTo<Target, Compute>(
        Target::widenFp16(load<Halves<Target>>(bytes)));
  } else {
    auto codes = convert<Halves<Target>>(
        load<Vector<int8_t, Target::tiles.lanes>>(bytes));
    if constexpr (Element == DType::E5M2)
      return Target::widenFp16(codes << 8);
    // Bit 14 now repeats the sign. It must be set for NaN alone.
    Halves<Target> shifted = codes << 7;
    if constexpr (Element == DType::E4M3)
      return Target::widenFp16(shifted ^ ((shifted + 0x80) & 0x4000));
    return Target::widenFp16((shifted & 0xbfff) |
                             bitCast<Halves<Target>>(shifted == 0xc000));
  }
}

/// Reads `Element`s and rounds them to `Compute`, which is fp32 where they
/// need no rounding.
template <typename TargetType, DType Element, DType Compute> struct Codec {
  using Target = TargetType;
  static constexpr Tiles tiles = Target::tiles;
  static constexpr int lanes = tiles.lanes;
  static constexpr int width = isFp8(Element)          ? 1
                               : Element == DType::F32 ? 4
                                                       : 2;
  static constexpr int spanBytes = tiles.getSpanValues() * width;

  /// Two to the difference between the exponent biases of fp16 and `Element`.
  static constexpr float factor = tiles.valuesPerWord == 2     ? 1
                                  : Element == DType::E4M3     ? 256
                                  : Element == DType::E4M3FNUZ ? 128
                                                               : 1;

  /// The words of a span, in order.
  static constexpr int alongVectors = spanWords / lanes;
  using Along = Floats<Target>[alongVectors];
  /// The steps of a span, and the vectors of each, which share a scale.
  static constexpr int spanSteps = tiles.valuesPerWord;
  static constexpr int stepVectors = alongVectors / spanSteps;

  [[gnu::always_inline]] static void readAlong(const std::byte *bytes,
                                               Along &words) {
    if constexpr (requires {
                    Target::template decode<Element, Compute>(bytes, words);
                  }) {
      Target::template decode<Element, Compute>(bytes, words);
    } else {
#pragma unroll
      for (int i = 0; i < alongVectors; ++i)
        words[i] =
            loadFloats<Target, Element, Compute>(bytes + i * lanes * width);
    }
  }

  /// One word for each channel of a span, from as many runs as a word has
  /// values.
  static constexpr int acrossVectors = tiles.getSpanValues() / lanes;
  using Across = Floats<Target>[acrossVectors];

  [[gnu::always_inline]] static void readAcross(const std::byte *const *starts,
                                                int64_t offset, Across &words) {
    if constexpr (tiles.valuesPerWord == 1) {
      readAlong(starts[0] + offset, words);
    } else {
      Along even, odd;
      readAlong(starts[0] + offset, even);
      readAlong(starts[1] + offset, odd);
#pragma unroll
      for (int i = 0; i < alongVectors; ++i)
        Target::pairUp(even[i], odd[i], words[2 * i], words[2 * i + 1]);
    }
  }
};

template <typename Codec, bool WithSteps>
void decodeAlong(const Runs &runs, Word *out, StepScales scales) {
  auto [starts, count, spans, pitch] = runs;
  for (int64_t run = 0; run < count; ++run) {
    const std::byte *bytes = starts[run];
    for (int64_t span = 0; span < spans; ++span) {
      typename Codec::Along words;
      Codec::readAlong(bytes + span * Codec::spanBytes, words);
#pragma unroll
      for (int i = 0; i < Codec::alongVectors; ++i) {
        if constexpr (WithSteps)
          words[i] = scaleWords<typename Codec::Target>(
              words[i], *scales.at(run, span * Codec::spanSteps +
                                            i / Codec::stepVectors));
        store(out + (span * count + run) * spanWords + i * Codec::lanes,
              words[i]);
      }
    }
  }
}

template <typename Codec, bool WithSteps>
void decodeAcross(const Runs &runs, Word *out, int64_t stripStride,
                  StepScales scales) {
  using Target = Codec::Target;
  constexpr int strips = Codec::acrossVectors / tileVectors;
  auto [starts, count, spans, pitch] = runs;
  for (int64_t run = 0; run < count; run += Codec::tiles.valuesPerWord) {
    for (int64_t span = 0; span < spans; ++span) {
      typename Codec::Across words;
      Codec::readAcross(starts + run, span * Codec::spanBytes, words);
#pragma unroll
      for (int i = 0; i < Codec::acrossVectors; ++i) {
        if constexpr (WithSteps)
          words[i] = scaleWords<Target>(
              words[i], load<Floats<Target>>(scales.at(
                            run / scaleStep,
                            (span * Codec::acrossVectors + i) * Codec::lanes)));
        store(out + (span * strips + i / tileVectors) * stripStride +
                  i % tileVectors * Codec::lanes,
              words[i]);
      }
    }
    out += Codec::tiles.getTileLanes();
  }
}

} // namespace
} // namespace diecast::cpu

#endif // DIECAST_KERNELS_CPU_SIMD_DECODE_H
