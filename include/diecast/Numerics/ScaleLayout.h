// How vendors' libraries want the scales of an MXFP8 weight laid out.
//
// Scales are stored, sharded and gathered as a plain grid. A layout applies to
// the gathered whole: padded shards would not join up to a padded whole.

#ifndef DIECAST_NUMERICS_SCALELAYOUT_H
#define DIECAST_NUMERICS_SCALELAYOUT_H

#include "diecast/Numerics/Encoding.h"

#include <array>
#include <span>

namespace diecast {

/// One axis of the laid-out scales. Its index is `index / step % extent`, of
/// the scale's index on `axis` of the grid.
struct ScaleDigit {
  int axis = 0;
  int64_t step = 1;
  /// In the table, 0 stands for all that the padded axis has.
  int64_t extent = 0;
};

/// A layout, fitted to one weight. The scales of each matrix become a dense
/// array with an axis for each digit, the outermost first.
struct PaddedScales {
  /// Whether a scale is shared down a column, and not along a row.
  bool isColumnWise = false;
  /// Of a stack; each of its matrices is padded by itself.
  bool isStack = false;
  int64_t matrices = 1;
  /// The rows and columns of one matrix's scales.
  std::array<int64_t, 2> grid{};
  std::array<int64_t, 2> padded{};
  std::vector<ScaleDigit> digits;
  /// The byte wherever the grid has no scale.
  uint8_t padding = 0;

  /// `padded`, after the number of matrices if there is a stack.
  std::vector<int64_t> getShape() const;
  int64_t getSize() const { return matrices * padded[0] * padded[1]; }
  /// Of a scale of the grid, from the start of its matrix.
  int64_t getOffset(int64_t row, int64_t column) const;
  /// Writes getSize() bytes, given the grids of all matrices end to end.
  void apply(const std::byte *gathered, std::byte *out) const;
};

struct ScaleLayout {
  /// Each axis of the grid is padded to its multiple.
  struct Form {
    std::array<int64_t, 2> multiples;
    std::span<const ScaleDigit> digits;
  };

  std::string_view name;
  /// Those that want it, with ", " between them.
  std::string_view targets;
  /// For grids [M, K / 32] and [M / 32, K].
  Form rowWise;
  Form columnWise;
  uint8_t padding = 0;

  static std::span<const ScaleLayout> getAll();
  /// By its own name or a target's. Null if there is none, as for `cpu`.
  static const ScaleLayout *find(std::string_view name);

  /// Empty unless the weight is MXFP8, and its scales are the grid of a matrix
  /// or of each matrix of a stack.
  std::optional<PaddedScales> arrange(const Encoding &weight) const;
};

} // namespace diecast

#endif // DIECAST_NUMERICS_SCALELAYOUT_H
