// The microkernels for few rows, which widen the weight in registers.

#ifndef DIECAST_KERNELS_CPU_SIMD_STREAM_H
#define DIECAST_KERNELS_CPU_SIMD_STREAM_H

#include "simd/Decode.h"

namespace diecast::cpu {
namespace {

/// Requests the span `distance` bytes on. That may lie outside the shard, where
/// a prefetch does no harm but a pointer may not point.
template <typename Codec>
[[gnu::always_inline]] inline void prefetchSpan(const std::byte *bytes,
                                                int64_t distance) {
#pragma unroll
  for (int line = 0; line < Codec::spanBytes; line += cacheLineBytes)
    __builtin_prefetch(
        bitCast<const void *>(bitCast<intptr_t>(bytes) + distance + line));
}

/// Adds the products of `Vectors` vectors of a span to the sums of each row.
template <typename Codec, int Vectors, typename Values, int Rows>
[[gnu::always_inline]] inline void
addProducts(const Values *words, const Word *input, Values (&sums)[Rows]) {
#pragma unroll
  for (int i = 0; i < Vectors * Rows; ++i) {
    int vector = i / Rows, row = i % Rows;
    sums[row] = Codec::Target::multiplyAdd(
        words[vector],
        load<Values>(input + row * spanWords + vector * Codec::lanes),
        sums[row]);
  }
}

/// Adds a span's products a step at a time, each times its scale.
template <typename Codec, typename Values, int Rows>
[[gnu::always_inline]] inline void
addSteps(const Values *words, const Word *input, const float *scales,
         Values (&sums)[Rows]) {
#pragma unroll
  for (int i = 0; i < Codec::spanSteps * Rows; ++i) {
    int step = i / Rows, row = i % Rows, first = step * Codec::stepVectors;
    Values partial[1] = {};
    addProducts<Codec, Codec::stepVectors>(
        words + first, input + row * spanWords + first * Codec::lanes, partial);
    sums[row] = scaleAndAdd<typename Codec::Target>(partial[0], scales[step],
                                                    sums[row]);
  }
}

/// For an [n, k] weight. Each lane sums its own share of the contraction.
template <typename Codec, int Rows, bool WithSteps>
void dot(const Runs &weight, const Word *input, Sums sums, StepScales scales) {
  using Target = Codec::Target;
  constexpr int channels =
      std::min(Codec::tiles.dotSums / Rows, maxDotChannels);
  auto [starts, count, spans, pitch] = weight;
  int64_t ahead = channels * pitch;
  while (ahead > 0 && ahead < dotPrefetchBytes)
    ahead *= 2;
  for (int64_t first = 0; first < count; first += channels) {
    // A last, short group repeats a channel and drops the sums.
    const std::byte *group[channels];
    const float *groupScales[channels];
#pragma unroll
    for (int channel = 0; channel < channels; ++channel) {
      int64_t run = std::min(first + channel, count - 1);
      group[channel] = starts[run];
      groupScales[channel] = scales.at(run, 0);
    }

    Floats<Target> partial[channels][Rows] = {};
    for (int64_t span = 0; span < spans; ++span) {
      const Word *values = input + span * Rows * spanWords;
#pragma unroll
      for (int channel = 0; channel < channels; ++channel) {
        const std::byte *bytes = group[channel] + span * Codec::spanBytes;
        prefetchSpan<Codec>(bytes, ahead);
        // Hides that channels load the same input: kept live, it would spill.
        if constexpr (Rows * Codec::alongVectors > Codec::tiles.dotInputs)
          asm volatile("" : "+r"(values));
        typename Codec::Along words;
        Codec::readAlong(bytes, words);
        if constexpr (WithSteps)
          addSteps<Codec>(words, values,
                          groupScales[channel] + span * Codec::spanSteps,
                          partial[channel]);
        else
          addProducts<Codec, Codec::alongVectors>(words, values,
                                                  partial[channel]);
      }
    }

#pragma unroll
    for (int i = 0; i < channels * Rows; ++i)
      if (int channel = i / Rows, row = i % Rows; first + channel < count)
        *sums.at(row, first + channel) +=
            addLanes<Codec::lanes>(partial[channel][row]);
  }
}

/// For a [k, n] weight. A few runs at a time are read from end to end, which
/// is what memory is fast at, so the sums live in L1.
template <typename Codec, int Rows>
void axpy(const Runs &weight, const Word *input, Sums sums) {
  using Target = Codec::Target;
  constexpr Tiles tiles = Codec::tiles;
  constexpr int vectors = Codec::acrossVectors;
  constexpr int groupRuns = tiles.axpyDepth * tiles.valuesPerWord;
  auto [starts, count, spans, pitch] = weight;
  for (int64_t first = 0; first < count; first += groupRuns) {
    const std::byte *group[groupRuns];
    std::copy_n(starts + first, groupRuns, group);
    int64_t word = first / tiles.valuesPerWord;
    const Word *values =
        input + word / spanWords * Rows * spanWords + word % spanWords;

    for (int64_t span = 0; span < spans; ++span) {
      Sums current = sums.from(0, span * tiles.getSpanValues());
      int64_t offset = span * Codec::spanBytes;
      Floats<Target> partial[Rows * vectors];
#pragma unroll
      for (int i = 0; i < Rows * vectors; ++i)
        partial[i] = load<Floats<Target>>(
            current.at(i / vectors, i % vectors * tiles.lanes));
#pragma unroll
      for (int run = 0; run < groupRuns; ++run)
        prefetchSpan<Codec>(group[run] + offset, groupRuns * pitch);
#pragma unroll
      for (int step = 0; step < tiles.axpyDepth; ++step) {
        typename Codec::Across words;
        Codec::readAcross(group + step * tiles.valuesPerWord, offset, words);
#pragma unroll
        for (int i = 0; i < Rows * vectors; ++i)
          partial[i] = Target::multiplyAdd(
              words[i % vectors], values[i / vectors * spanWords + step],
              partial[i]);
      }
#pragma unroll
      for (int i = 0; i < Rows * vectors; ++i)
        store(current.at(i / vectors, i % vectors * tiles.lanes), partial[i]);
    }
  }
}

} // namespace
} // namespace diecast::cpu

#endif // DIECAST_KERNELS_CPU_SIMD_STREAM_H
