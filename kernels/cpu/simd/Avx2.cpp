// The microkernels for AVX2 with FMA and F16C.

#include "diecast/Kernels/Backend.h"

#include <immintrin.h>

#pragma clang attribute push([[gnu::target("avx2,fma,f16c")]],                 \
                             apply_to = function)

#include "simd/Engine.h"

namespace diecast::cpu {
namespace {

struct Avx2 {
  static constexpr Tiles tiles = avx2Tiles;
  using Values = Vector<float, tiles.lanes>;
  using Narrow = Vector<uint16_t, tiles.lanes>;

  static Values multiplyAdd(Values a, Values b, Values sums) {
    return _mm256_fmadd_ps(a, b, sums);
  }

  static Values widenFp16(Narrow halves) {
    return _mm256_cvtph_ps(bitCast<__m128i>(halves));
  }

  static Narrow narrowToFp16(Values values) {
    return bitCast<Narrow>(_mm256_cvtps_ph(values, _MM_FROUND_TO_NEAREST_INT));
  }

  /// Gives the same values as loadFloats, but works on 32 codes at once: at one
  /// row of input, these few instructions decide whether it keeps up with
  /// memory.
  template <DType Element, DType>
    requires(isFp8(Element))
  [[gnu::always_inline]] static void decode(const std::byte *bytes,
                                            Values (&words)[4]) {
    auto codes = load<__m256i>(bytes);
    __m256i low, high;
    if constexpr (Element == DType::E5M2) {
      low = _mm256_unpacklo_epi8(_mm256_setzero_si256(), codes);
      high = _mm256_unpackhi_epi8(_mm256_setzero_si256(), codes);
    } else {
      // With both bytes signed, the fp16 bits are 128 * (code + fix). A fix of
      // -128 clears the copy of the sign in bit 14, and a NaN's fix makes the
      // sum -1, which is a NaN in fp16 too.
      __m256i top = _mm256_set1_epi8(-128);
      __m256i fix;
      if constexpr (Element == DType::E4M3) {
        fix = _mm256_add_epi8(codes, _mm256_set1_epi8(1)) & top;
      } else {
        static_assert(Element == DType::E4M3FNUZ);
        fix = (codes & top) ^ _mm256_cmpeq_epi8(codes, top);
      }
      low = _mm256_maddubs_epi16(top, _mm256_unpacklo_epi8(codes, fix));
      high = _mm256_maddubs_epi16(top, _mm256_unpackhi_epi8(codes, fix));
    }
    words[0] = _mm256_cvtph_ps(_mm256_castsi256_si128(low));
    words[1] = _mm256_cvtph_ps(_mm256_castsi256_si128(high));
    words[2] = _mm256_cvtph_ps(_mm256_extracti128_si256(low, 1));
    words[3] = _mm256_cvtph_ps(_mm256_extracti128_si256(high, 1));
  }
};

} // namespace

constinit const Backend avx2Backend{&engineFor<Avx2>};

} // namespace diecast::cpu

#pragma clang attribute pop
