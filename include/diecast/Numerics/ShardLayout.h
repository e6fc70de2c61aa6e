// Which rank holds which rows of a group's parameters, and where.

#ifndef DIECAST_NUMERICS_SHARDLAYOUT_H
#define DIECAST_NUMERICS_SHARDLAYOUT_H

#include "diecast/Numerics/Encoding.h"

#include <span>

namespace diecast {

/// Each rank packs its rows of a group into one buffer of `getStride()` bytes,
/// and an all-gather lays those end to end. For example, a [5, 4] weight in
/// fp8_e4m3:tensor and an fp32 [5] bias over 4 ranks give rows 2, 2, 1 and 0,
/// and on every rank
///
///   0: 2 x 4 codes   64: the scale   128: 2 floats   192: the next rank
class ShardLayout {
public:
  /// Of every offset, and of the stride, unless a multiple of it is asked for.
  static constexpr int64_t alignment = 64;

  /// One parameter's place, which is the same on every rank.
  struct Slot {
    int64_t rows = 0;
    /// ceil(rows / ranks), rounded up to whole bands; at least 1.
    int64_t rowsPerRank = 1;
    /// Those of the whole parameter.
    std::vector<PlaneLayout> planes;
    /// Where each plane starts in a rank's buffer, and then where the slot
    /// ends. So the scales of an unscaled format are empty, and at its end.
    std::vector<int64_t> offsets;

    int64_t getFirstRow(int64_t rank) const;
    int64_t getNumRows(int64_t rank) const;
    /// What `rank` holds of a plane. Every rank holds all of one that spans the
    /// rows, even a rank that has none of them.
    Stretch getStretch(size_t plane, int64_t rank) const;
  };

  ShardLayout(std::span<const Encoding> parameters, int64_t ranks,
              int64_t slotAlignment = alignment);
  /// Also rounds each parameter's rows per rank up to its one of `rowSteps`, so
  /// that the forms of one tensor can be split alike.
  ShardLayout(std::span<const Encoding> parameters,
              std::span<const int64_t> rowSteps, int64_t ranks,
              int64_t slotAlignment = alignment);

  const Slot &getSlot(size_t parameter) const { return slots[parameter]; }
  int64_t getStride() const { return stride; }

  /// What the rows per rank must be a multiple of, so that no band is split.
  static int64_t getRowStep(const Encoding &encoding);

private:
  std::vector<Slot> slots;
  int64_t stride = 0;
};

} // namespace diecast

#endif // DIECAST_NUMERICS_SHARDLAYOUT_H
