// A weight's matrix and scales as a fused GEMM sees them, and which it can
// read.

#ifndef DIECAST_NUMERICS_MATRIXSCALES_H
#define DIECAST_NUMERICS_MATRIXSCALES_H

#include "diecast/Numerics/Encoding.h"

#include <limits>

namespace diecast {

/// A fused GEMM takes one scale for this many positions of its contraction.
constexpr int64_t scaleGroupDepth = 32;

/// The scales of a matrix, as a row-major grid. The matrix is a parameter's
/// [rows, columns], or for a stack [experts, a, b], one expert's [a, b]. A
/// matrix that is a stack of layers has such a grid for each.
struct MatrixScales {
  /// The extent of a group that covers its axis.
  static constexpr int64_t whole = std::numeric_limits<int64_t>::max();

  /// Of one scale: 4 for fp32, 1 for E8M0, and 0 if there are none.
  int64_t bytes = 0;
  /// The rows and the columns that share a scale.
  int64_t rows = whole;
  int64_t columns = whole;
  /// From one expert's or layer's scales to the next's; 0 if they share them.
  int64_t perExpert = 0;
  /// The rows of a layer. A window lies within one layer, and a layer within
  /// one shard.
  int64_t layerRows = whole;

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
  bool hasLayers() const { return layerRows != whole; }
};

/// The part of a weight that a fused GEMM reads: [n, k] if the contraction
/// `axis` is 1, else [k, n].
struct WeightWindow {
  /// How many of the weight's leading axes count the rows of its matrix.
  int64_t rowAxes = 1;
  /// Whether it is on each expert's matrix instead. `rowAxes` is then 1.
  bool isStack = false;
  int64_t axis = 1;
  int64_t firstRow = 0;
  int64_t firstColumn = 0;
  int64_t n = 0;
  int64_t k = 0;

  int64_t getNumRows() const { return axis == 1 ? n : k; }
  int64_t getNumColumns() const { return axis == 1 ? k : n; }
};

/// A weight as the matrix that a window is on. With two row axes, a
/// [4, 16, 32] weight has 64 rows of 32 columns, and 16 inner rows.
struct WeightMatrix {
  /// For a stack of experts, those of one.
  int64_t rows = 0;
  int64_t columns = 0;
  /// The matrix's rows for each position of axis 0, which is what ranks share
  /// out. A shard has this many times `ShardLayout::Slot::rowsPerRank`.
  int64_t innerRows = 1;
  /// Empty if they are no grid. If the window lies within one layer of a stack,
  /// only that layer's need to be one.
  std::optional<MatrixScales> scales;

  /// Empty if the weight lacks the axes, or the window does not lie within it.
  static std::optional<WeightMatrix> get(const Encoding &weight,
                                         const WeightWindow &window);
};

/// Whether a fused GEMM can read the window. Along the contraction the scale
/// must be constant, or constant over each `scaleGroupDepth` positions from the
/// window's start, or one per position.
bool canFuse(const Encoding &weight, const WeightWindow &window);

} // namespace diecast

#endif // DIECAST_NUMERICS_MATRIXSCALES_H
