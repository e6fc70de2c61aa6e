// How a parameter's values are represented: element type and scales.

#ifndef DIECAST_NUMERICS_FORMAT_H
#define DIECAST_NUMERICS_FORMAT_H

#include "diecast/Numerics/DType.h"

#include <string>
#include <vector>

namespace diecast {

/// Which values share one fp32 scale.
enum class Scaling : uint8_t { None, Tensor, Channel };

/// What a policy calls a format, such as `bf16` or `fp8_e4m3:channel`.
struct Format {
  DType element = DType::F32;
  Scaling scaling = Scaling::None;

  /// Accepts a plain float, or an fp8 type with an optional `:tensor` or
  /// `:channel`, in every spelling that parseDType reads.
  static std::optional<Format> parse(std::string_view text);

  std::string getName() const;
  bool isScaled() const { return scaling != Scaling::None; }
  bool operator==(const Format &) const = default;
};

/// A format applied to a shape.
///
/// `group` gives, per axis, the extent of the values that share a scale, and is
/// empty for an unscaled format. A [6, 4] weight has group [6, 4] with
/// `:tensor`; with `:channel` it has [1, 4] if it is laid out [out, in], and
/// [6, 1] if [in, out]. Scales form a row-major grid of ceil(shape / group).
struct Encoding {
  std::vector<int64_t> shape;
  Format format;
  std::vector<int64_t> group;

  /// `channelAxes` are the axes that index output features.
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
