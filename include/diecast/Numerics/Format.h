// How a parameter's values are represented: codes, and the planes beside them.

#ifndef DIECAST_NUMERICS_FORMAT_H
#define DIECAST_NUMERICS_FORMAT_H

#include "diecast/Numerics/DType.h"

#include <span>
#include <string>
#include <vector>

namespace diecast {

/// One of the arrays that an encoded tensor consists of. It has an entry for
/// each group of values.
struct Plane {
  enum class Role : uint8_t { Codes, Scale, ZeroPoint };
  /// How an entry is rounded to the plane's dtype.
  enum class Rounding : uint8_t { Nearest, Up, Down };

  /// The values that share an entry, whichever way a weight is laid out.
  struct Group {
    /// The extent of a group that covers its axes.
    static constexpr int64_t whole = INT64_MAX;

    int64_t channels = 1;
    /// Along the contraction.
    int64_t depth = 1;

    bool operator==(const Group &) const = default;
  };
  static const Group perTensor, perChannel;

  Role role;
  DType type;
  Group group;
  Rounding rounding = Rounding::Nearest;
};

inline constexpr Plane::Group Plane::perTensor{Group::whole, Group::whole};
inline constexpr Plane::Group Plane::perChannel{1, Group::whole};

/// A format's first plane is its codes, and its second, if it has more, the
/// scales that multiply them.
constexpr size_t codesPlane = 0, scalePlane = 1;

/// A row of the table of formats, which is in Format.cpp.
struct FormatRow {
  std::string_view name;
  DType element;
  /// The planes after the codes. Each has the first one's group, or is
  /// `perTensor`.
  std::span<const Plane> planes = {};
};

/// What a policy calls a format, such as `bf16` or `fp8_e4m3:channel`. It is a
/// reference to a row, and is passed by value.
class Format {
public:
  /// A dtype with no scales. It need not be in the table: a manifest describes
  /// a tensor of integers so.
  constexpr Format(DType element = DType::F32) : element(element) {}
  /// `row` must outlive the format.
  constexpr explicit Format(const FormatRow &row)
      : element(row.element), row(row.planes.empty() ? nullptr : &row) {}

  /// The table, in the order that messages list it.
  static std::vector<Format> getAll();
  /// Reads a name in the table, in any case. A dtype in it may have any
  /// spelling that parseDType reads.
  static std::optional<Format> parse(std::string_view text);
  /// The first in the table with codes of `element` and a scale for each
  /// `group`, and with no other plane.
  static std::optional<Format> find(DType element, Plane::Group group);

  std::string getName() const;

  size_t getNumPlanes() const { return row ? 1 + row->planes.size() : 1; }
  Plane getPlane(size_t plane) const {
    return plane == codesPlane ? Plane{Plane::Role::Codes, element, {}}
                               : row->planes[plane - 1];
  }
  /// `codes`, `scale` or `zero_point`. A second scale is `scale_2`.
  std::string getPlaneName(size_t plane) const;
  /// For code that takes a value to be its code times one scale. Throws Error
  /// for a format that has other planes, which such code would ignore.
  const Plane &getOnlyScale() const;

  bool isScaled() const { return row != nullptr; }
  /// True if arithmetic cannot read its codes as they are.
  bool isQuantised() const {
    return isScaled() || (getRow(element).kind == DTypeRow::Kind::Float &&
                          getBitWidth(element) <= 8);
  }
  /// True for the dtypes that no policy changes, and that are copied or widened
  /// but never encoded: integers, bool and fp64.
  bool isExact() const { return !isQuantised() && !isPlainFloat(element); }
  /// True if a group is a stretch of the contraction in one channel. A product
  /// that sums over the channels then needs the weight quantised again.
  bool hasGroupsAlongContraction() const;
  /// True if a scale can be too small for its group, which is then clipped.
  bool roundsScalesDown() const;

  bool operator==(const Format &) const = default;

  /// The dtype of the codes.
  DType element;

private:
  /// Null if the codes are all that there is.
  const FormatRow *row = nullptr;
};

} // namespace diecast

#endif // DIECAST_NUMERICS_FORMAT_H
