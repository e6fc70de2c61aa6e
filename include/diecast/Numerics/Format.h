// How a parameter's values are represented: element type and scales.

#ifndef DIECAST_NUMERICS_FORMAT_H
#define DIECAST_NUMERICS_FORMAT_H

#include "diecast/Numerics/DType.h"

#include <string>
#include <vector>

namespace diecast {

/// Which values share one scale. It is an fp32, except in the MX formats, where
/// it is a power of two in one E8M0 byte.
enum class Scaling : uint8_t {
  None,
  Tensor,
  Channel,
  Block,   ///< 128 channels by 128 values along the contraction
  Mx,      ///< 32 values along the contraction; the scale is rounded up
  MxFloor, ///< the same, rounded down as in OCP MX
};

/// What a policy calls a format, such as `bf16` or `fp8_e4m3:channel`.
struct Format {
  DType element = DType::F32;
  Scaling scaling = Scaling::None;

  /// Accepts a plain float, or an fp8 type with an optional `:tensor`,
  /// `:channel` or `:block`, in every spelling that parseDType reads; and
  /// `mxfp8` and `mxfp8:floor`, whose element is E4M3.
  static std::optional<Format> parse(std::string_view text);

  std::string getName() const;
  bool isScaled() const { return scaling != Scaling::None; }
  bool isMx() const {
    return scaling == Scaling::Mx || scaling == Scaling::MxFloor;
  }
  /// What one scale takes in a shard.
  int64_t getScaleBytes() const { return isMx() ? 1 : 4; }
  bool operator==(const Format &) const = default;
};

/// A format applied to a shape.
///
/// `group` gives, per axis, the extent of the values that share a scale, and is
/// empty for an unscaled format. A [6, 4] weight has group [6, 4] with
/// `:tensor`; with `:channel` it has [1, 4] if it is laid out [out, in], and
/// [6, 1] if [in, out]. Scales form a row-major grid of ceil(shape / group).
/// A [300, 40] weight laid out [out, in] has group [128, 40] with `:block`, and
/// [1, 32] in `mxfp8`.
struct Encoding {
  std::vector<int64_t> shape;
  Format format;
  std::vector<int64_t> group;

  /// `channelAxes` are the axes that index output features, and in a stack
  /// the experts too. The contraction runs over the others.
  static Encoding get(std::vector<int64_t> shape, Format format,
                      const std::vector<int64_t> &channelAxes);

  int64_t getNumElements() const;
  /// The extent of axis 0, which is the one that is sharded; 1 for a scalar.
  int64_t getNumRows() const;
  /// The number of elements in a row.
  int64_t getNumColumns() const;
  /// Empty for an unscaled format, and for a scalar.
  std::vector<int64_t> getScaleShape() const;
  /// 0 for an unscaled format.
  int64_t getNumScales() const;
  /// The bytes of data and scales together.
  int64_t getByteSize() const;

  bool operator==(const Encoding &) const = default;
};

} // namespace diecast

#endif // DIECAST_NUMERICS_FORMAT_H
