// The table of formats, and what is looked up in it.

#include "diecast/Numerics/Format.h"

#include "diecast/Support/Error.h"
#include "diecast/Support/Text.h"

#include <algorithm>

namespace diecast {
namespace {

using enum Plane::Role;
using enum Plane::Rounding;

constexpr Plane tensorScale[] = {{Scale, DType::F32, Plane::perTensor}};
constexpr Plane channelScales[] = {{Scale, DType::F32, Plane::perChannel}};
constexpr Plane blockScales[] = {{Scale, DType::F32, {128, 128}}};
/// As Transformer Engine rounds them, and as the OCP's MX standard does.
constexpr Plane mxScales[] = {{Scale, DType::E8M0, {1, 32}, Up}};
constexpr Plane mxFloorScales[] = {{Scale, DType::E8M0, {1, 32}, Down}};

constexpr FormatRow formatRows[] = {
    {"fp32", DType::F32},
    {"bf16", DType::BF16},
    {"fp16", DType::F16},
    {"fp8_e4m3", DType::E4M3},
    {"fp8_e4m3:tensor", DType::E4M3, tensorScale},
    {"fp8_e4m3:channel", DType::E4M3, channelScales},
    {"fp8_e4m3:block", DType::E4M3, blockScales},
    {"fp8_e5m2", DType::E5M2},
    {"fp8_e5m2:tensor", DType::E5M2, tensorScale},
    {"fp8_e5m2:channel", DType::E5M2, channelScales},
    {"fp8_e5m2:block", DType::E5M2, blockScales},
    {"fp8_e4m3fnuz", DType::E4M3FNUZ},
    {"fp8_e4m3fnuz:tensor", DType::E4M3FNUZ, tensorScale},
    {"fp8_e4m3fnuz:channel", DType::E4M3FNUZ, channelScales},
    {"fp8_e4m3fnuz:block", DType::E4M3FNUZ, blockScales},
    {"mxfp8", DType::E4M3, mxScales},
    {"mxfp8:floor", DType::E4M3, mxFloorScales},
};

constexpr bool isWellFormed(const FormatRow &row) {
  if (row.planes.empty())
    return row.name == getName(row.element);
  return row.planes.front().role == Scale &&
         std::ranges::all_of(row.planes, [&](const Plane &plane) {
           return plane.role != Codes &&
                  (plane.group == row.planes.front().group ||
                   plane.group == Plane::perTensor);
         });
}
static_assert(std::ranges::all_of(formatRows, isWellFormed));

} // namespace

std::vector<Format> Format::getAll() {
  return {std::begin(formatRows), std::end(formatRows)};
}

std::optional<Format> Format::parse(std::string_view text) {
  std::string name = toLower(text);
  size_t colon = std::min(name.find(':'), name.size());
  if (std::optional<DType> element = parseDType(text.substr(0, colon)))
    name.replace(0, colon, diecast::getName(*element));
  for (const FormatRow &row : formatRows)
    if (row.name == name)
      return Format(row);
  return std::nullopt;
}

std::optional<Format> Format::find(DType element, Plane::Group group) {
  for (const FormatRow &row : formatRows)
    if (row.element == element && row.planes.size() == 1 &&
        row.planes.front().group == group)
      return Format(row);
  return std::nullopt;
}

std::string Format::getName() const {
  return std::string(row ? row->name : diecast::getName(element));
}

static std::string_view getName(Plane::Role role) {
  switch (role) {
  case Codes:
    return "codes";
  case Scale:
    return "scale";
  case ZeroPoint:
    return "zero_point";
  }
  __builtin_unreachable();
}

std::string Format::getPlaneName(size_t plane) const {
  Plane::Role role = getPlane(plane).role;
  int number = 1;
  for (size_t earlier = 0; earlier < plane; ++earlier)
    number += getPlane(earlier).role == role;
  std::string name(diecast::getName(role));
  return number == 1 ? name : concat(name, "_", number);
}

const Plane &Format::getOnlyScale() const {
  if (getNumPlanes() != 2)
    throw Error(concat("Diecast cannot use ", getName(),
                       " here, where a value is its code times one scale"));
  return row->planes.front();
}

bool Format::hasGroupsAlongContraction() const {
  if (!isScaled())
    return false;
  Plane::Group group = getPlane(scalePlane).group;
  return group.channels == 1 && group.depth != Plane::Group::whole;
}

bool Format::roundsScalesDown() const {
  return isScaled() && getPlane(scalePlane).rounding == Down;
}

} // namespace diecast
