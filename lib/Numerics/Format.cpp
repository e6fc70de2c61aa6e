// The names of formats, and the shapes and sizes of encoded tensors.

#include "diecast/Numerics/Format.h"

#include "diecast/Support/Arithmetic.h"
#include "diecast/Support/Text.h"

#include <algorithm>
#include <functional>
#include <numeric>

namespace diecast {

constexpr std::string_view mxName = "mxfp8";
constexpr int64_t mxValues = 32;
constexpr int64_t blockSide = 128;

static std::string_view getSuffix(Scaling scaling) {
  switch (scaling) {
  case Scaling::None:
  case Scaling::Mx:
    break;
  case Scaling::Tensor:
    return ":tensor";
  case Scaling::Channel:
    return ":channel";
  case Scaling::Block:
    return ":block";
  case Scaling::MxFloor:
    return ":floor";
  }
  return "";
}

static int64_t multiply(std::span<const int64_t> extents) {
  return std::accumulate(extents.begin(), extents.end(), int64_t(1),
                         std::multiplies<>());
}

std::optional<Format> Format::parse(std::string_view text) {
  size_t colon = std::min(text.find(':'), text.size());
  std::optional<DType> element = parseDType(text.substr(0, colon));
  std::string suffix = toLower(text.substr(colon));
  if (toLower(text.substr(0, colon)) == mxName)
    for (Scaling scaling : {Scaling::Mx, Scaling::MxFloor})
      if (suffix == getSuffix(scaling))
        return Format{DType::E4M3, scaling};
  if (!element)
    return std::nullopt;
  if (isPlainFloat(*element) && suffix.empty())
    return Format{*element, Scaling::None};
  for (Scaling scaling :
       {Scaling::None, Scaling::Tensor, Scaling::Channel, Scaling::Block})
    if (isFp8(*element) && suffix == getSuffix(scaling))
      return Format{*element, scaling};
  return std::nullopt;
}

std::string Format::getName() const {
  return std::string(isMx() ? mxName : diecast::getName(element))
      .append(getSuffix(scaling));
}

/// Cuts `group` down to at most `most` values that are consecutive along the
/// contraction, which runs over all axes but `channelAxes`.
static void limitContraction(std::vector<int64_t> &group, int64_t most,
                             const std::vector<int64_t> &channelAxes) {
  for (int64_t axis = std::ssize(group) - 1; axis >= 0; --axis) {
    if (std::ranges::count(channelAxes, axis))
      continue;
    group[axis] = std::min(group[axis], most);
    most /= group[axis];
  }
}

/// The channel axis that is one side of a block: the last that has a length,
/// but never the experts of a stack.
static std::optional<int64_t>
findBlockAxis(const std::vector<int64_t> &shape,
              const std::vector<int64_t> &channelAxes) {
  bool isStack = shape.size() == 3 && channelAxes.size() > 1;
  for (int64_t axis = std::ssize(shape) - 1; axis >= isStack; --axis)
    if (shape[axis] > 1 && std::ranges::count(channelAxes, axis))
      return axis;
  return std::nullopt;
}

Encoding Encoding::get(std::vector<int64_t> shape, Format format,
                       const std::vector<int64_t> &channelAxes) {
  std::vector<int64_t> group;
  if (format.isScaled())
    for (int64_t extent : shape)
      group.push_back(std::max<int64_t>(extent, 1));
  if (format.isScaled() && format.scaling != Scaling::Tensor)
    for (int64_t axis : channelAxes)
      group.at(axis) = 1;
  if (format.isMx())
    limitContraction(group, mxValues, channelAxes);
  if (format.scaling == Scaling::Block) {
    limitContraction(group, blockSide, channelAxes);
    if (std::optional<int64_t> axis = findBlockAxis(shape, channelAxes))
      group[*axis] = std::min(shape[*axis], blockSide);
  }
  return {std::move(shape), format, std::move(group)};
}

int64_t Encoding::getNumElements() const { return multiply(shape); }

int64_t Encoding::getNumRows() const { return shape.empty() ? 1 : shape[0]; }

int64_t Encoding::getNumColumns() const {
  return shape.empty() ? 1 : multiply(std::span(shape).subspan(1));
}

std::vector<int64_t> Encoding::getScaleShape() const {
  std::vector<int64_t> grid(group.size());
  for (size_t axis = 0; axis < group.size(); ++axis)
    grid[axis] = divideUp(shape[axis], group[axis]);
  return grid;
}

int64_t Encoding::getNumScales() const {
  return format.isScaled() ? multiply(getScaleShape()) : 0;
}

int64_t Encoding::getByteSize() const {
  return getNumElements() * getByteWidth(format.element) +
         getNumScales() * format.getScaleBytes();
}

} // namespace diecast
