// Chooses AVX2, and converts fp8 with it.

#include "diecast/Numerics/Avx2.h"

#include "diecast/Numerics/BitPatterns.h"

#include <algorithm>
#include <cstdlib>

#ifdef __x86_64__
#include <immintrin.h>
#endif

namespace diecast {

static bool isAllowed = true;

void allowAvx2(bool allowed) { isAllowed = allowed; }

#ifndef __x86_64__

bool usesAvx2() { return false; }

#else

bool usesAvx2() {
  static const bool isUsable = [] {
    const char *wanted = std::getenv("DIECAST_ISA");
    __builtin_cpu_init();
    return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("f16c") &&
           !(wanted && std::string_view(wanted) == "portable");
  }();
  return isUsable && isAllowed;
}

#pragma clang attribute push(__attribute__((target("avx2"))),                  \
                             apply_to = function)

static __m256i splat(uint32_t bits) { return _mm256_set1_epi32(bits); }

/// The codes of magnitudes that round to a finite value. Each is added to a
/// number whose last place is the code's, so that the processor rounds it,
/// subnormal or not. That number's low bits already hold the code's exponent.
template <typename Bits> static __m256i roundMagnitudes(__m256i magnitudes) {
  constexpr uint32_t leastNormal = Bits::rebias + (1u << 23);
  __m256i exponent =
      _mm256_max_epi32(magnitudes & splat(infinityBits), splat(leastNormal));
  __m256i anchor = _mm256_add_epi32(
      _mm256_add_epi32(exponent, _mm256_srli_epi32(exponent, Bits::dropped)),
      splat((Bits::dropped << 23) - (leastNormal >> Bits::dropped)));
  return _mm256_castps_si256(_mm256_castsi256_ps(magnitudes) +
                             _mm256_castsi256_ps(anchor)) &
         splat(0xFF);
}

/// Saturates four vectors to bytes, so each keeps its sign and whether it is 0.
/// Each half of the result has one half of each vector.
static __m256i packBytes(const __m256i (&words)[4]) {
  return _mm256_packs_epi16(_mm256_packs_epi32(words[0], words[1]),
                            _mm256_packs_epi32(words[2], words[3]));
}

static __m256i findZeroBytes(__m256i bytes) {
  return _mm256_cmpeq_epi8(bytes, _mm256_setzero_si256());
}

static int countBytes(__m256i mask) {
  return __builtin_popcount(_mm256_movemask_epi8(mask));
}

static int countZeros(const float *block) {
  __m256i doubled[4];
  for (int i = 0; i < 4; ++i)
    doubled[i] = _mm256_slli_epi32(
        _mm256_castps_si256(_mm256_loadu_ps(block + 8 * i)), 1);
  return countBytes(findZeroBytes(packBytes(doubled)));
}

template <typename Bits, bool ScaleVaries>
static int64_t encodeBlocks(std::span<const float> values, const float *scales,
                            int64_t span, int32_t clipsAbove, uint8_t *codes,
                            Losses &losses) {
  constexpr int32_t roundsToMax = Bits::maxBits + (1 << Bits::dropped) / 2 - 1;
  __m256i limit = splat(std::min(clipsAbove, roundsToMax));
  int64_t at = 0, zeroed = 0;
  for (int64_t next = span; at + fp8BlockValues <= std::ssize(values);
       at += fp8BlockValues) {
    if (!ScaleVaries && at == next) {
      ++scales;
      next += span;
    }
    const float *block = values.data() + at;
    __m256i quotients[4], rounded[4], largest = _mm256_setzero_si256();
    for (int i = 0; i < 4; ++i) {
      __m256 scale = ScaleVaries ? _mm256_loadu_ps(scales + at + 8 * i)
                                 : _mm256_set1_ps(*scales);
      quotients[i] =
          _mm256_castps_si256(_mm256_loadu_ps(block + 8 * i) / scale);
      __m256i magnitudes = quotients[i] & splat(magnitudeMask);
      largest = _mm256_max_epi32(largest, magnitudes);
      rounded[i] = roundMagnitudes<Bits>(magnitudes);
    }
    if (_mm256_movemask_epi8(_mm256_cmpgt_epi32(largest, limit)))
      break;
    __m256i bytes = packBytes(rounded);
    __m256i signs = packBytes(quotients) & splat(0x80808080);
    if (__m256i zeros = findZeroBytes(bytes); _mm256_movemask_epi8(zeros)) {
      zeroed += countBytes(zeros) - countZeros(block);
      if (!Bits::hasNegativeZero)
        signs &= ~zeros;
    }
    _mm256_storeu_si256(
        reinterpret_cast<__m256i *>(codes + at),
        _mm256_permutevar8x32_epi32(bytes | signs,
                                    _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7)));
  }
  losses.zeroed += zeroed;
  return at;
}

#pragma clang attribute pop

/// A code's bits, moved into an fp16, stand for a 256th of its value.
[[gnu::target("avx2,f16c")]] size_t loadE4M3Blocks(const uint8_t *codes,
                                                   std::span<float> values) {
  const __m256i magnitude = _mm256_set1_epi16(0x3F80);
  size_t at = 0;
  for (; at + 16 <= values.size(); at += 16) {
    __m128i bytes =
        _mm_loadu_si128(reinterpret_cast<const __m128i *>(codes + at));
    __m256i halves = _mm256_slli_epi16(_mm256_cvtepi8_epi16(bytes), 7) &
                     ~_mm256_set1_epi16(0x4000);
    __m256i isNan = _mm256_cmpeq_epi16(halves & magnitude, magnitude);
    halves ^= isNan & (magnitude ^ _mm256_set1_epi16(0x7E00));
    _mm256_storeu_ps(&values[at],
                     _mm256_cvtph_ps(_mm256_castsi256_si128(halves)) * 256);
    _mm256_storeu_ps(&values[at + 8],
                     _mm256_cvtph_ps(_mm256_extracti128_si256(halves, 1)) *
                         256);
  }
  return at;
}

int64_t encodeFp8Blocks(DType type, std::span<const float> values,
                        const float *scales, int64_t span, int32_t clipsAbove,
                        uint8_t *codes, Losses &losses) {
  return withBitPatterns(type, [&]<typename Bits>(Bits) -> int64_t {
    if constexpr (Fp8Bits<Bits>)
      return (span == 1 ? encodeBlocks<Bits, true>
                        : encodeBlocks<Bits, false>)(values, scales, span,
                                                     clipsAbove, codes, losses);
    return 0;
  });
}

#endif

} // namespace diecast
