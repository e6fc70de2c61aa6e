// The groups, shapes, sizes and offsets of an encoded tensor's planes.

#include "diecast/Numerics/Encoding.h"

#include "diecast/Support/Arithmetic.h"

#include <algorithm>
#include <functional>
#include <numeric>

namespace diecast {

int64_t PlaneLayout::getOffset(int64_t entry) const {
  int64_t bits = getBitWidth(type);
  if (columns * bits % 8 == 0)
    return entry * bits / 8;
  return getRowOffset(entry / columns) + entry % columns * bits / 8;
}

Stretch PlaneLayout::getEntries(int64_t first, int64_t count) const {
  int64_t offset = getOffset(first);
  int64_t end =
      count == 0 ? offset : getOffset(first + count - 1) + countBytes(type, 1);
  return {first, count, offset, end - offset};
}

Stretch PlaneLayout::getForRows(int64_t first, int64_t count) const {
  int64_t begin = divideUp(first, bandRows);
  int64_t end = divideUp(first + count, bandRows);
  return getEntries(begin * columns, (end - begin) * columns);
}

static int64_t multiply(std::span<const int64_t> extents) {
  return std::accumulate(extents.begin(), extents.end(), int64_t(1),
                         std::multiplies<>());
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
  if (!format.isScaled())
    return {std::move(shape), format, {}};
  auto [channels, depth] = format.getPlane(scalePlane).group;
  std::vector<int64_t> group = shape;
  for (int64_t &extent : group)
    extent = std::max<int64_t>(extent, 1);
  limitContraction(group, depth, channelAxes);
  if (channels != Plane::Group::whole) {
    for (int64_t axis : channelAxes)
      group.at(axis) = 1;
    if (std::optional<int64_t> axis = findBlockAxis(shape, channelAxes))
      group[*axis] = std::min(shape[*axis], channels);
  }
  return {std::move(shape), format, std::move(group)};
}

Encoding Encoding::withRows(int64_t rows) const {
  Encoding part = *this;
  if (!shape.empty())
    part.shape.front() = rows;
  return part;
}

int64_t Encoding::getNumElements() const { return multiply(shape); }

int64_t Encoding::getNumRows() const { return shape.empty() ? 1 : shape[0]; }

int64_t Encoding::getNumColumns() const {
  return shape.empty() ? 1 : multiply(std::span(shape).subspan(1));
}

/// How many values along `axis` share an entry of `plane`.
static int64_t getGroupExtent(const Encoding &encoding, size_t plane,
                              size_t axis) {
  if (plane == codesPlane)
    return 1;
  if (plane != scalePlane &&
      encoding.format.getPlane(plane).group == Plane::perTensor)
    return std::max<int64_t>(encoding.shape[axis], 1);
  return encoding.group[axis];
}

std::vector<int64_t> Encoding::getPlaneShape(size_t plane) const {
  std::vector<int64_t> grid(shape.size());
  for (size_t axis = 0; axis < shape.size(); ++axis)
    grid[axis] = divideUp(shape[axis], getGroupExtent(*this, plane, axis));
  return grid;
}

PlaneLayout Encoding::getPlane(size_t plane) const {
  if (plane >= format.getNumPlanes())
    return {};
  PlaneLayout layout{.type = format.getPlane(plane).type, .columns = 1};
  if (!shape.empty())
    layout.bandRows = getGroupExtent(*this, plane, 0);
  layout.rows = divideUp(getNumRows(), layout.bandRows);
  for (size_t axis = 1; axis < shape.size(); ++axis)
    layout.columns *= divideUp(shape[axis], getGroupExtent(*this, plane, axis));
  layout.spansRows = plane != codesPlane && layout.rows <= 1;
  return layout;
}

std::vector<PlaneLayout> Encoding::getPlanes() const {
  std::vector<PlaneLayout> planes(format.getNumPlanes());
  for (size_t plane = 0; plane < planes.size(); ++plane)
    planes[plane] = getPlane(plane);
  return planes;
}

std::vector<int64_t> Encoding::getScaleShape() const {
  return format.isScaled() ? getPlaneShape(scalePlane) : std::vector<int64_t>();
}

int64_t Encoding::getByteSize() const {
  int64_t bytes = 0;
  for (size_t plane = 0; plane < format.getNumPlanes(); ++plane)
    bytes += getPlane(plane).getByteSize();
  return bytes;
}

} // namespace diecast
