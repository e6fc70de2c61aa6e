// Encodes and decodes a parameter's values, a stretch at a time.

#include "diecast/Numerics/Codec.h"

#include "diecast/Numerics/Avx2.h"
#include "diecast/Numerics/Tensor.h"
#include "diecast/Numerics/ValueCodec.h"
#include "diecast/Support/Arithmetic.h"
#include "diecast/Support/Error.h"

#include <bit>
#include <cmath>
#include <cstring>

namespace diecast {
namespace {

/// Elements whose scales are consecutive: element i has `scale + i / span`.
struct Run {
  int64_t offset = 0;
  int64_t length = 0;
  int64_t scale = 0;
  int64_t span = INT64_MAX;
};

/// Keeps a run's counts within 32 bits, where they vectorise well.
constexpr int64_t longestRun = 1 << 24;

template <typename Function>
void forEachRun(const Encoding &encoding, int64_t first, int64_t count,
                Function function) {
  const std::vector<int64_t> &shape = encoding.shape, &group = encoding.group;
  // The scale is constant over the `inner` elements of the axes after `axis`.
  int64_t axis = std::ssize(group) - 1, inner = 1;
  for (; axis >= 0 && group[axis] >= shape[axis]; --axis)
    inner *= shape[axis];

  for (int64_t done = 0; done < count;) {
    Run run{done, std::min(count - done, longestRun)};
    if (axis >= 0) {
      int64_t outer = (first + done) / inner, index = outer % shape[axis];
      int64_t end = shape[axis], within = (first + done) % inner;
      run.span = group[axis] * inner;
      if (within != 0 || index % group[axis] != 0)
        end = std::min(end, roundUp(index + 1, group[axis]));
      run.length = std::min(run.length, (end - index) * inner - within);
      for (int64_t a = axis, stride = 1; a >= 0; --a) {
        run.scale += outer % shape[a] / group[a] * stride;
        stride *= divideUp(shape[a], group[a]);
        outer /= shape[a];
      }
    }
    function(run);
    done += run.length;
  }
}

float widenScale(float scale) { return scale; }
float widenScale(uint8_t scale) { return decodeE8M0(scale); }

/// Calls `function` with the start and length of each stretch of `run` that has
/// one scale, and with that scale's position.
template <typename Function>
[[gnu::always_inline]] inline void forEachGroup(const Run &run,
                                                Function function) {
  int64_t scale = run.scale, span = std::min(run.span, run.length);
  for (int64_t at = 0; at < run.length; at += span) [[clang::always_inline]]
    function(run.offset + at, std::min(span, run.length - at), scale++);
}

/// Calls `function` with a start, a length, and something that maps a position
/// counted from that start to its scale.
template <typename Scale, typename Function>
void withScales(const Run &run, const Scale *scales, Function function) {
  runVectorised([&] {
    if (run.span == 1) {
      auto scale = [row = scales + run.scale](int64_t i) {
        return widenScale(row[i]);
      };
      [[clang::always_inline]] function(run.offset, run.length, scale);
      return;
    }
    forEachGroup(run, [&](int64_t start, int64_t length, int64_t position) {
      auto scale = [one = widenScale(scales[position])](int64_t) {
        return one;
      };
      [[clang::always_inline]] function(start, length, scale);
    });
  });
}

template <typename Bits, typename Scale>
[[gnu::always_inline]] inline Losses
encodeValues(const float *__restrict values, int64_t length, Scale scale,
             int32_t clipsAbove, typename Bits::Code *__restrict codes) {
  int32_t clipped = 0, zeroed = 0;
  for (int64_t i = 0; i < length; ++i) {
    float quotient = values[i] / scale(i);
    uint32_t code = Bits::encode(quotient, /*saturate=*/true);
    codes[i] = code;
    clipped += isClipped<Bits>(quotient, clipsAbove);
    bool wasZero = getMagnitudeBits(values[i]) == 0;
    zeroed += !wasZero & Bits::isZero(code);
  }
  return {clipped, zeroed};
}

template <typename Bits>
Losses encodeBytes([[maybe_unused]] DType type, Run run, const float *values,
                   const float *scales, int32_t clipsAbove, uint8_t *codes) {
  Losses losses;
  auto encodeAny = [&](const Run &part) {
    withScales(part, scales, [&](int64_t start, int64_t length, auto scale) {
      losses += encodeValues<Bits>(values + start, length, scale, clipsAbove,
                                   codes + start);
    });
  };
#ifdef __x86_64__
  bool fitsBlocks =
      run.span == 1 || run.span % fp8BlockValues == 0 || run.span >= run.length;
  if (Fp8Bits<Bits> && usesAvx2() && fitsBlocks) {
    for (int64_t at = 0; at < run.length;) {
      // After a stop in the middle of a group, finish that group first.
      int64_t left = run.length - at, phase = at % run.span;
      int64_t length = phase ? std::min(left, run.span - phase) : left;
      int64_t done =
          encodeFp8Blocks(type, {values + run.offset + at, size_t(length)},
                          scales + run.scale + at / run.span, run.span,
                          clipsAbove, codes + run.offset + at, losses);
      at += done;
      int64_t rest = std::min(length - done, fp8BlockValues);
      if (rest > 0)
        encodeAny({run.offset + at, rest, run.scale + at / run.span, run.span});
      at += rest;
    }
    return losses;
  }
#endif
  encodeAny(run);
  return losses;
}

template <typename Scale>
void decodeWith(const Encoding &encoding, int64_t first, const void *codes,
                const Scale *scales, std::span<float> values) {
  loadFloats(encoding.format.element, codes, values);
  if (!encoding.format.isScaled())
    return;
  forEachRun(encoding, first, std::ssize(values), [&](Run run) {
    withScales(run, scales, [&](int64_t start, int64_t length, auto scale) {
      float *out = values.data() + start;
      for (int64_t i = 0; i < length; ++i)
        out[i] = applyScale(out[i], scale(i));
    });
  });
}

} // namespace

void updateAmax(const Encoding &encoding, int64_t first,
                std::span<const float> values, float *amax) {
  forEachRun(encoding, first, std::ssize(values), [&](Run run) {
    runVectorised([run, in = values.data(), amax] {
      if (run.span == 1) {
        float *out = amax + run.scale;
        for (int64_t i = 0; i < run.length; ++i)
          out[i] = std::bit_cast<float>(
              std::max(std::bit_cast<int32_t>(out[i]),
                       getFiniteMagnitudeBits(in[run.offset + i])));
        return;
      }
      forEachGroup(run, [=](int64_t start, int64_t length, int64_t scale) {
        int32_t largest = std::bit_cast<int32_t>(amax[scale]);
        for (int64_t i = start; i < start + length; ++i)
          largest = std::max(largest, getFiniteMagnitudeBits(in[i]));
        amax[scale] = std::bit_cast<float>(largest);
      });
    });
  });
}

ScaleRule ScaleRule::get(const Format &format) {
  const Plane &scale = format.getOnlyScale();
  float maxFinite = getMaxFinite(format.element);
  if (scale.type == DType::F32 && scale.rounding == Plane::Rounding::Nearest)
    return {Kind::Quotient, maxFinite};
  if (scale.type == DType::E8M0 && scale.rounding == Plane::Rounding::Up)
    return {Kind::PowerAbove, maxFinite};
  if (scale.type == DType::E8M0 && scale.rounding == Plane::Rounding::Down)
    return {Kind::PowerBelow, maxFinite};
  throw Error("Diecast cannot make the scales of " + format.getName());
}

void computeScales(Format format, std::span<float> amax) {
  ScaleRule rule = ScaleRule::get(format);
  for (float &value : amax)
    value = rule.apply(value);
}

void storeScales(DType type, std::span<const float> scales, void *stored) {
  if (type == DType::E8M0)
    std::ranges::transform(scales, static_cast<uint8_t *>(stored), encodeE8M0);
  else if (type != DType::F32)
    refuseDType(type, "store scales in");
  else if (!scales.empty())
    std::memcpy(stored, scales.data(), scales.size_bytes());
}

Losses encode(const Encoding &encoding, int64_t first,
              std::span<const float> values, const float *scales, void *codes) {
  Losses losses;
  Format format = encoding.format;
  if (format.isScaled() && getBitWidth(format.element) != 8)
    refuseDType(format.element, "scale codes of");
  withBitPatterns(format.element, [&]<typename Bits>(Bits) {
    auto *out = static_cast<typename Bits::Code *>(codes);
    forEachRun(encoding, first, std::ssize(values), [&](Run run) {
      if constexpr (sizeof(*out) == 1) {
        const float one = 1;
        losses +=
            encodeBytes<Bits>(format.element, run, values.data(),
                              format.isScaled() ? scales : &one,
                              getLargestUnclipped<Bits>(
                                  format.isScaled(), format.roundsScalesDown()),
                              out);
      } else {
        losses += runVectorised([&] {
          return encodeValues<Bits>(
              values.data() + run.offset, run.length,
              [](int64_t) { return 1.0f; }, Bits::largestHeld,
              out + run.offset);
        });
      }
    });
    if (losses.clipped && !Bits::hasInfinity)
      losses.infinite = std::ranges::count_if(
          values, [](float value) { return std::isinf(value); });
  });
  return losses;
}

void decode(const Encoding &encoding, int64_t first, const void *codes,
            const float *scales, std::span<float> values) {
  decodeWith(encoding, first, codes, scales, values);
}

void decodeStored(const Encoding &encoding, int64_t first, const void *codes,
                  const void *storedScales, std::span<float> values) {
  if (!encoding.format.isScaled())
    return loadFloats(encoding.format.element, codes, values);
  DType type = encoding.format.getOnlyScale().type;
  if (type == DType::E8M0)
    return decodeWith(encoding, first, codes,
                      static_cast<const uint8_t *>(storedScales), values);
  if (type == DType::F32)
    return decodeWith(encoding, first, codes,
                      static_cast<const float *>(storedScales), values);
  refuseDType(type, "read scales in");
}

Narrowing Narrowing::get(const Format &format) {
  return {.roundsAgain = !format.isScaled() && format.element != DType::F32,
          .isBF16 = format.element == DType::BF16,
          .roundsScalesDown = format.roundsScalesDown()};
}

Losses narrowDoubles(const double *source, Format format,
                     std::span<float> values) {
  Narrowing narrowing = Narrowing::get(format);
  Losses losses;
  for (size_t i = 0; i < values.size(); ++i)
    values[i] = narrowing.apply(source[i], losses);
  return losses;
}

} // namespace diecast
