// A format applied to a shape, and where each of its bytes lies.

#ifndef DIECAST_NUMERICS_ENCODING_H
#define DIECAST_NUMERICS_ENCODING_H

#include "diecast/Numerics/Format.h"

namespace diecast {

/// Consecutive entries of a plane, and the bytes of the plane that hold them.
struct Stretch {
  int64_t first = 0;
  int64_t count = 0;
  int64_t offset = 0;
  int64_t bytes = 0;

  bool operator==(const Stretch &) const = default;
};

/// One plane of an encoded tensor, as a row-major matrix of entries. Each row
/// starts on a byte, so that a tensor can be cut between any two: 4-bit codes
/// of shape [2, 3] take 2 bytes a row.
struct PlaneLayout {
  DType type = DType::F32;
  int64_t rows = 0;
  int64_t columns = 0;
  /// The rows of the tensor that share a row of the plane. They are a band.
  int64_t bandRows = 1;
  /// True if each entry belongs to every row of the tensor. Codes never do.
  bool spansRows = false;

  int64_t getNumEntries() const { return rows * columns; }
  int64_t getRowBytes() const { return countBytes(type, columns); }
  int64_t getRowOffset(int64_t row) const { return row * getRowBytes(); }
  int64_t getByteSize() const { return getRowOffset(rows); }
  /// Of the byte that holds the entry at a row-major position.
  int64_t getOffset(int64_t entry) const;

  Stretch getEntries(int64_t first, int64_t count) const;
  /// What goes with `count` rows of the tensor from `first`. An entry goes with
  /// the first row of its band, so stretches never overlap.
  Stretch getForRows(int64_t first, int64_t count) const;
};

/// `group` gives, per axis, the extent of the values that share a scale, and is
/// empty for an unscaled format. A [6, 4] weight has group [6, 4] with
/// `:tensor`; with `:channel` it has [1, 4] if it is laid out [out, in], and
/// [6, 1] if [in, out]. Scales form a row-major grid of ceil(shape / group).
/// A [300, 40] weight laid out [out, in] has group [128, 40] with `:block`, and
/// [1, 32] in `mxfp8`. A later plane has the same groups, or one entry in all.
struct Encoding {
  std::vector<int64_t> shape;
  Format format;
  std::vector<int64_t> group;

  /// `channelAxes` are the axes that index output features, and in a stack
  /// the experts too. The contraction runs over the others.
  static Encoding get(std::vector<int64_t> shape, Format format,
                      const std::vector<int64_t> &channelAxes);

  /// That of `rows` consecutive rows, which start where a band does.
  Encoding withRows(int64_t rows) const;

  int64_t getNumElements() const;
  /// The extent of axis 0, which is the one that is sharded; 1 for a scalar.
  int64_t getNumRows() const;
  /// The number of elements in a row.
  int64_t getNumColumns() const;

  /// In entries, with as many axes as the tensor.
  std::vector<int64_t> getPlaneShape(size_t plane) const;
  /// It has no entries if the format lacks that plane.
  PlaneLayout getPlane(size_t plane) const;
  PlaneLayout getCodes() const { return getPlane(codesPlane); }
  std::vector<PlaneLayout> getPlanes() const;

  /// Empty for an unscaled format, and for a scalar.
  std::vector<int64_t> getScaleShape() const;
  /// 0 for an unscaled format.
  int64_t getNumScales() const { return getPlane(scalePlane).getNumEntries(); }
  /// The bytes of all planes together.
  int64_t getByteSize() const;

  bool operator==(const Encoding &) const = default;
};

} // namespace diecast

#endif // DIECAST_NUMERICS_ENCODING_H
