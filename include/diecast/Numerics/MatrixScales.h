// A weight's scales as a fused GEMM sees them, and which weights it can read.

#ifndef DIECAST_NUMERICS_MATRIXSCALES_H
#define DIECAST_NUMERICS_MATRIXSCALES_H

#include "diecast/Numerics/Encoding.h"

#include <limits>

namespace diecast {

/// A fused GEMM takes one scale for this many positions of its contraction.
constexpr int64_t scaleGroupDepth = 32;

/// The scales of a matrix, as a row-major grid. The matrix is a parameter's
/// [rows, columns], or for a stack [experts, a, b], one expert's [a, b].
struct MatrixScales {
  /// The extent of a group that covers its axis.
  static constexpr int64_t whole = std::numeric_limits<int64_t>::max();

  /// Of one scale: 4 for fp32, 1 for E8M0, and 0 if there are none.
  int64_t bytes = 0;
  /// The rows and the columns that share a scale.
  int64_t rows = whole;
  int64_t columns = whole;
  /// From one expert's scales to the next's; 0 if they share them.
  int64_t perExpert = 0;

  /// Empty if the groups are no such grid, as those of a 3x3 kernel in mxfp8
  /// may not be, if the format has other planes than one of those scales, or if
  /// `isStack` and the weight is none.
  static std::optional<MatrixScales> get(const Encoding &weight, bool isStack);

  /// In bytes, of the scale at a row-major position of the grid.
  int64_t getOffset(int64_t position) const { return position * bytes; }
  int64_t getExtent(int64_t axis) const { return axis == 0 ? rows : columns; }
  bool variesAlong(int64_t axis) const { return getExtent(axis) != whole; }
  /// Whether each position along `axis` has one scale, for all of the other
  /// axis. That is `:channel` as the backward product sees it.
  bool isPerPosition(int64_t axis) const {
    return getExtent(axis) == 1 && !variesAlong(1 - axis);
  }
};

/// Whether a fused GEMM can sum along `axis` of the weight's matrix from
/// position `first` of that axis: the scale must be constant along it, or over
/// each `scaleGroupDepth` positions from there, or one per position.
bool canFuseAlong(const Encoding &weight, int64_t axis, int64_t first,
                  bool isStack);

} // namespace diecast

#endif // DIECAST_NUMERICS_MATRIXSCALES_H
