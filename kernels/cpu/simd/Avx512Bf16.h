// The targets for AVX-512 with BF16 and VBMI.
//
// The file that includes this declares the intrinsics first: the real ones, or
// in the tests an emulation, so that any processor can check this source.

#ifndef DIECAST_KERNELS_CPU_SIMD_AVX512BF16_H
#define DIECAST_KERNELS_CPU_SIMD_AVX512BF16_H

#include "simd/Engine.h"

namespace diecast::cpu {
namespace {

/// For fp32 and fp16 compute.
struct Avx512Fp32 {
  static constexpr Tiles tiles = avx512Fp32Tiles;
  using Values = Vector<float, tiles.lanes>;
  using Narrow = Vector<uint16_t, tiles.lanes>;

  static Values multiplyAdd(Values a, Values b, Values sums) {
    return _mm512_fmadd_ps(a, b, sums);
  }

  static Values widenFp16(Narrow halves) {
    return _mm512_cvtph_ps(bitCast<__m256i>(halves));
  }

  static Narrow narrowToFp16(Values values) {
    return bitCast<Narrow>(_mm512_cvtps_ph(values, _MM_FROUND_TO_NEAREST_INT));
  }
};

/// The low and high bytes of the bf16 value of each positive fp8 code. Shifting
/// would turn fp8 subnormals into bf16 subnormals, which vdpbf16ps flushes.
struct alignas(cacheLineBytes) Bf16Table {
  uint8_t low[128];
  uint8_t high[128];
};

consteval Bf16Table makeBf16Table(DType element) {
  Bf16Table table{};
  for (int code = 0; code < 128; ++code) {
    uint32_t bits = withBitPatterns(element, [&](auto patterns) {
      return asBits(patterns.decode(code)) >> 16;
    });
    table.low[code] = bits & 0xff;
    table.high[code] = bits >> 8;
  }
  return table;
}

/// For bf16 compute. A word is two neighbours along the contraction.
struct Avx512Bf16 : Avx512Fp32 {
  static constexpr Tiles tiles = avx512Bf16Tiles;
  using Fp32 = Avx512Fp32;
  using Pairs = Vector<uint16_t, 2 * tiles.lanes>;
  using Bytes = Vector<uint8_t, 4 * tiles.lanes>;

  static Values multiplyAdd(Values a, Values b, Values sums) {
    return _mm512_dpbf16_ps(sums, bitCast<__m512bh>(a), bitCast<__m512bh>(b));
  }

  /// Element i is element `Pick(i)` of `a` followed by `b`.
  template <auto Pick>
  [[gnu::always_inline]] static Values pickHalves(Values a, Values b) {
    return [&]<int... Index>(std::integer_sequence<int, Index...>) {
      return bitCast<Values>(__builtin_shufflevector(
          bitCast<Pairs>(a), bitCast<Pairs>(b), Pick(Index)...));
    }(std::make_integer_sequence<int, 2 * tiles.lanes>());
  }

  /// Makes words of the values that two runs have for the same channel.
  [[gnu::always_inline]] static void pairUp(Values even, Values odd,
                                            Values &first, Values &second) {
    first = pickHalves<[](int i) { return i % 2 * 32 + i / 2; }>(even, odd);
    second =
        pickHalves<[](int i) { return i % 2 * 32 + i / 2 + 16; }>(even, odd);
  }

  /// Rounds to nearest even. It flushes subnormals, as vdpbf16ps would anyway.
  [[gnu::always_inline]] static Values
  scalePairs(Values words, Values evenScales, Values oddScales) {
    auto bits = bitCast<Bits<Fp32>>(words);
    Values even = bitCast<Values>(bits << 16) * evenScales;
    Values odd = bitCast<Values>(bits & 0xffff0000U) * oddScales;
    auto halves = bitCast<Values>(_mm512_cvtne2ps_pbh(odd, even));
    return pickHalves<[](int i) { return i % 2 * 16 + i / 2; }>(halves, halves);
  }

  /// vpermi2b ignores bit 7 of a code, which is its sign.
  [[gnu::always_inline]] static Bytes lookUp(const uint8_t *table,
                                             __m512i codes) {
    return bitCast<Bytes>(_mm512_permutex2var_epi8(
        load<__m512i>(table), codes, load<__m512i>(table + sizeof(__m512i))));
  }

  template <DType Element>
  [[gnu::always_inline]] static void decodeFp8(const std::byte *bytes,
                                               Values (&words)[2]) {
    static constexpr Bf16Table table = makeBf16Table(Element);
    // The unpacking below works within 128-bit lanes; this undoes its order.
    auto stored = load<Vector<uint64_t, 8>>(bytes);
    auto codes = bitCast<Bytes>(
        __builtin_shufflevector(stored, stored, 0, 4, 1, 5, 2, 6, 3, 7));
    Bytes low = lookUp(table.low, bitCast<__m512i>(codes));
    Bytes high = lookUp(table.high, bitCast<__m512i>(codes)) | (codes & 0x80);
    if constexpr (!withBitPatterns(Element, [](auto patterns) {
                    return patterns.hasNegativeZero;
                  })) {
      auto isNan = bitCast<Bytes>(codes == 0x80);
      low |= isNan;
      high |= isNan;
    }
    words[0] = bitCast<Values>(
        _mm512_unpacklo_epi8(bitCast<__m512i>(low), bitCast<__m512i>(high)));
    words[1] = bitCast<Values>(
        _mm512_unpackhi_epi8(bitCast<__m512i>(low), bitCast<__m512i>(high)));
  }

  template <DType Element, DType Compute>
  [[gnu::always_inline]] static void decode(const std::byte *bytes,
                                            Values (&words)[2]) {
    if constexpr (isFp8(Element)) {
      decodeFp8<Element>(bytes, words);
    } else if constexpr (Element == DType::BF16) {
      words[0] = load<Values>(bytes);
      words[1] = load<Values>(bytes + sizeof(Values));
    } else {
      constexpr int step = Codec<Avx512Fp32, Element, Compute>::vectorBytes;
#pragma unroll
      for (int i = 0; i < 2; ++i, bytes += 2 * step)
        words[i] = pickHalves<[](int j) { return 2 * j + 1; }>(
            loadFloats<Avx512Fp32, Element, Compute>(bytes),
            loadFloats<Avx512Fp32, Element, Compute>(bytes + step));
    }
  }
};

constexpr Backend avx512Engines{&engineFor<Avx512Fp32>, &engineFor<Avx512Bf16>};

} // namespace
} // namespace diecast::cpu

#endif // DIECAST_KERNELS_CPU_SIMD_AVX512BF16_H
