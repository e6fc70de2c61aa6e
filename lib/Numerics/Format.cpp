// The names of formats, and the shapes and sizes of encoded tensors.

#include "diecast/Numerics/Format.h"

#include "diecast/Support/Arithmetic.h"
#include "diecast/Support/Text.h"

#include <algorithm>
#include <functional>
#include <numeric>

namespace diecast {

static std::string_view getSuffix(Scaling scaling) {
  switch (scaling) {
  case Scaling::None:
    break;
  case Scaling::Tensor:
    return ":tensor";
  case Scaling::Channel:
    return ":channel";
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
  if (!element)
    return std::nullopt;
  if (isPlainFloat(*element) && suffix.empty())
    return Format{*element, Scaling::None};
  for (Scaling scaling : {Scaling::None, Scaling::Tensor, Scaling::Channel})
    if (isFp8(*element) && suffix == getSuffix(scaling))
      return Format{*element, scaling};
  return std::nullopt;
}

std::string Format::getName() const {
  return std::string(diecast::getName(element)).append(getSuffix(scaling));
}

Encoding Encoding::get(std::vector<int64_t> shape, Format format,
                       const std::vector<int64_t> &channelAxes) {
  std::vector<int64_t> group;
  if (format.isScaled())
    for (int64_t extent : shape)
      group.push_back(std::max<int64_t>(extent, 1));
  if (format.scaling == Scaling::Channel)
    for (int64_t axis : channelAxes)
      group.at(axis) = 1;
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
         getNumScales() * getByteWidth(DType::F32);
}

} // namespace diecast
