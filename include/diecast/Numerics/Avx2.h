// Runs the loops of conversions with AVX2 where the processor has it.

#ifndef DIECAST_NUMERICS_AVX2_H
#define DIECAST_NUMERICS_AVX2_H

#include "diecast/Numerics/Codec.h"

namespace diecast {

/// False also if DIECAST_ISA is `portable`. Both ways give the same bits.
bool usesAvx2();

/// Lets a test compare the two ways. No conversion may be running.
void allowAvx2(bool allowed);

#ifdef __x86_64__

/// What encodeFp8Blocks takes at a time.
constexpr int64_t fp8BlockValues = 32;

/// Encodes whole blocks of `values`, and returns how many values that was. It
/// stops before a block that has a value beyond the type's range, or above the
/// magnitude `clipsAbove`, or a NaN. Value i has scales[i / span], and `span`
/// is 1, a multiple of a block, or at least the length.
int64_t encodeFp8Blocks(DType type, std::span<const float> values,
                        const float *scales, int64_t span, int32_t clipsAbove,
                        uint8_t *codes, Losses &losses);

/// Widens all but the last few of the codes, and returns how many that was.
size_t loadE4M3Blocks(const uint8_t *codes, std::span<float> values);

template <typename Loop>
[[gnu::target("avx2"), gnu::flatten]] auto runWithAvx2(Loop loop) {
  return loop();
}

#endif

/// Compiles `loop`, and what it always inlines, for each instruction set.
template <typename Loop> auto runVectorised(Loop loop) {
#ifdef __x86_64__
  if (usesAvx2())
    return runWithAvx2(loop);
#endif
  return loop();
}

} // namespace diecast

#endif // DIECAST_NUMERICS_AVX2_H
