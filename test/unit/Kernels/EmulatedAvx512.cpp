// Compiles the AVX-512 microkernels with emulated intrinsics.

#include "Runner.h"

#define SIMDE_NO_NATIVE
#include <simde/x86/avx512/fmadd.h>
#include <simde/x86/avx512/permutex2var.h>
#include <simde/x86/avx512/unpackhi.h>
#include <simde/x86/avx512/unpacklo.h>

#include <bit>
#include <cmath>

// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming)
namespace diecast::cpu {
namespace {

using __m256i = _Float16 __attribute__((vector_size(32)));
using __m512 = simde__m512;
using __m512i = simde__m512i;
using __m512bh = uint16_t __attribute__((vector_size(64)));

#define _MM_FROUND_TO_NEAREST_INT 0
#define _mm512_fmadd_ps simde_mm512_fmadd_ps
#define _mm512_permutex2var_epi8 permuteBytes
#define _mm512_unpackhi_epi8 simde_mm512_unpackhi_epi8
#define _mm512_unpacklo_epi8 simde_mm512_unpacklo_epi8

// Inlining these into every unrolled kernel would take minutes to compile.
[[gnu::noinline]] __m512i permuteBytes(__m512i a, __m512i index, __m512i b) {
  return simde_mm512_permutex2var_epi8(a, index, b);
}

// SIMDe lacks the next two.
[[gnu::noinline]] __m512 _mm512_cvtph_ps(__m256i halves) {
  return __builtin_convertvector(halves, __m512);
}

[[gnu::noinline]] __m256i _mm512_cvtps_ph(__m512 values, int) {
  return __builtin_convertvector(values, __m256i);
}

float flush(float value) {
  return std::abs(value) < 0x1p-126F ? std::copysign(0.0F, value) : value;
}

/// SIMDe's keeps subnormals. The instruction flushes them, going in and coming
/// out, and adds the odd product before the even one.
[[gnu::noinline]] __m512 _mm512_dpbf16_ps(__m512 sums, __m512bh a, __m512bh b) {
  auto widen = [&](uint32_t bits) -> double {
    return flush(std::bit_cast<float>(bits << 16));
  };
  for (int lane = 0; lane < 16; ++lane)
    for (int i : {2 * lane + 1, 2 * lane})
      sums[lane] = flush(widen(a[i]) * widen(b[i]) + flush(sums[lane]));
  return sums;
}

/// This one flushes subnormals too.
[[gnu::noinline]] __m512bh _mm512_cvtne2ps_pbh(__m512 high, __m512 low) {
  __m512bh halves;
  for (int i = 0; i < 32; ++i) {
    float value = i < 16 ? low[i] : high[i - 16];
    halves[i] = test::encode(DType::BF16, flush(value));
  }
  return halves;
}

} // namespace
} // namespace diecast::cpu
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming)

#include "simd/Avx512Bf16.h"

constinit const diecast::cpu::Backend diecast::cpu::test::emulatedAvx512 =
    cpu::avx512Engines;
