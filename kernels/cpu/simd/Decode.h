// Widens stored values to words: a span in registers, or runs into a panel.

#ifndef DIECAST_KERNELS_CPU_SIMD_DECODE_H
#define DIECAST_KERNELS_CPU_SIMD_DECODE_H

#include "simd/Scales.h"

namespace diecast::cpu {
namespace {

/// Calls `visit.operator()<Element>()` for the codes of a quantised format.
template <typename Visit>
decltype(auto) withCodeType(DType element, Visit visit) {
  if (element == DType::E4M3)
    return visit.template operator()<DType::E4M3>();
  if (element == DType::E5M2)
    return visit.template operator()<DType::E5M2>();
  if (element == DType::E4M3FNUZ)
    return visit.template operator()<DType::E4M3FNUZ>();
  refuseDType(element, "multiply matrices of");
}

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
    static_assert(Element == DType::E5M2 || Element == DType::E4M3 ||
                  Element == DType::E4M3FNUZ);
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
  static constexpr int vectorBytes = countBytes(Element, lanes);
  static constexpr int spanBytes = countBytes(Element, tiles.getSpanValues());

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
            loadFloats<Target, Element, Compute>(bytes + i * vectorBytes);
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

// A Scaler finishes vector `i` of a span of a run, on its way to a panel.

struct Unscaled {
  template <typename Values>
  static Values along(Values words, StepScales, int64_t, int64_t, int) {
    return words;
  }
  template <typename Values>
  static Values across(Values words, StepScales, int64_t, int64_t, int) {
    return words;
  }
};

template <typename Codec, bool HasFactor> struct ByStep {
  using Values = Floats<typename Codec::Target>;

  [[gnu::always_inline]] static Values along(Values words, StepScales scales,
                                             int64_t run, int64_t span, int i) {
    Values scale =
        *scales.at(run, span * Codec::spanSteps + i / Codec::stepVectors);
    return scaleWords<Codec, HasFactor>(words, scale, scale);
  }
  [[gnu::always_inline]] static Values
  across(Values words, StepScales scales, int64_t run, int64_t span, int i) {
    auto scale = load<Values>(
        scales.at(run / scaleGroupDepth,
                  (span * Codec::acrossVectors + i) * Codec::lanes));
    return scaleWords<Codec, HasFactor>(words, scale, scale);
  }
};

/// No partial sum shares a scale, so the scaled weight is rounded to `Compute`.
template <typename Codec, DType Compute> struct ByPosition {
  using Values = Floats<typename Codec::Target>;
  static constexpr int perWord = Codec::tiles.valuesPerWord;

  [[gnu::always_inline]] static Values scale(Values words, Values even,
                                             Values odd) {
    return roundTo<typename Codec::Target, Compute>(
        scaleWords<Codec, false>(words, even, odd));
  }
  [[gnu::always_inline]] static Values along(Values words, StepScales scales,
                                             int64_t, int64_t span, int i) {
    Vector<float, Codec::lanes * perWord> all;
    std::memcpy(&all,
                scales.at(0, (span * spanWords + i * Codec::lanes) * perWord),
                sizeof(all));
    if constexpr (perWord == 2)
      return scale(words, all.even, all.odd);
    else
      return scale(words, all, all);
  }
  [[gnu::always_inline]] static Values across(Values words, StepScales scales,
                                              int64_t run, int64_t, int) {
    return scale(words, *scales.at(0, run), *scales.at(0, run + perWord - 1));
  }
};

template <typename Codec, typename Scaler>
void decodeAlong(const Runs &runs, Word *out, StepScales scales) {
  auto [starts, count, spans, pitch] = runs;
  for (int64_t run = 0; run < count; ++run) {
    const std::byte *bytes = starts[run];
    for (int64_t span = 0; span < spans; ++span) {
      typename Codec::Along words;
      Codec::readAlong(bytes + span * Codec::spanBytes, words);
#pragma unroll
      for (int i = 0; i < Codec::alongVectors; ++i)
        store(out + (span * count + run) * spanWords + i * Codec::lanes,
              Scaler::along(words[i], scales, run, span, i));
    }
  }
}

template <typename Codec, typename Scaler>
void decodeAcross(const Runs &runs, Word *out, int64_t stripStride,
                  StepScales scales) {
  constexpr int strips = Codec::acrossVectors / tileVectors;
  auto [starts, count, spans, pitch] = runs;
  for (int64_t run = 0; run < count; run += Codec::tiles.valuesPerWord) {
    for (int64_t span = 0; span < spans; ++span) {
      typename Codec::Across words;
      Codec::readAcross(starts + run, span * Codec::spanBytes, words);
#pragma unroll
      for (int i = 0; i < Codec::acrossVectors; ++i)
        store(out + (span * strips + i / tileVectors) * stripStride +
                  i % tileVectors * Codec::lanes,
              Scaler::across(words[i], scales, run, span, i));
    }
    out += Codec::tiles.getTileLanes();
  }
}

} // namespace
} // namespace diecast::cpu

#endif // DIECAST_KERNELS_CPU_SIMD_DECODE_H
