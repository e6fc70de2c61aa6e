// Encodes and decodes a parameter's values, a stretch at a time.
//
// Each function takes the consecutive elements that start at row-major
// position `first`, so that no caller needs a whole tensor in fp32. They serve
// a shard as well: count `first` from its first element, and pass its scales.
// They throw Error for a format whose arithmetic they lack. RowEncoder calls
// them in the right order.

#ifndef DIECAST_NUMERICS_CODEC_H
#define DIECAST_NUMERICS_CODEC_H

#include "diecast/Numerics/Encoding.h"

#include <span>

namespace diecast {

/// What encoding lost.
struct Losses {
  /// Values that lie further beyond the format's range than rounding moves any.
  /// Scales bring every finite value within it, except those of `mxfp8:floor`.
  int64_t clipped = 0;
  /// Values that were not zero, and now are.
  int64_t zeroed = 0;
  /// Those among the clipped that were infinite.
  int64_t infinite = 0;

  Losses &operator+=(const Losses &other) {
    clipped += other.clipped;
    zeroed += other.zeroed;
    infinite += other.infinite;
    return *this;
  }
};

/// Raises each entry of `amax`, which is laid out like the scales, to the
/// largest finite magnitude among its group's values.
void updateAmax(const Encoding &encoding, int64_t first,
                std::span<const float> values, float *amax);

/// Turns each amax into amax / max: 1 for a group of zeros, and otherwise at
/// least 2^-126. An E8M0 scale is a power of two instead, which is 2^-127 for a
/// group of zeros.
void computeScales(Format format, std::span<float> amax);

/// Writes scales that computeScales gave as a plane of `type` holds them.
void storeScales(DType type, std::span<const float> scales, void *stored);

/// codes[i] = saturate(values[i] / scale), rounded to nearest even. An infinity
/// stays one if the format has it. `scales` is unused by unscaled formats.
Losses encode(const Encoding &encoding, int64_t first,
              std::span<const float> values, const float *scales, void *codes);

/// values[i] = codes[i] * scale, in fp32. Finite codes give finite values.
void decode(const Encoding &encoding, int64_t first, const void *codes,
            const float *scales, std::span<float> values);

/// The same, with the scales as storeScales leaves them.
void decodeStored(const Encoding &encoding, int64_t first, const void *codes,
                  const void *storedScales, std::span<float> values);

/// Narrows fp64 values to the fp32 that `encode` takes, in such a way that an
/// unscaled `format` still rounds them only once. Returns the losses that
/// `encode` can no longer see.
Losses narrowDoubles(const double *source, Format format,
                     std::span<float> values);

} // namespace diecast

#endif // DIECAST_NUMERICS_CODEC_H
