// The table of scale layouts, and the one function that applies them.

#include "diecast/Numerics/ScaleLayout.h"

#include "diecast/Numerics/MatrixScales.h"
#include "diecast/Support/Arithmetic.h"
#include "diecast/Support/Text.h"

#include <algorithm>

namespace diecast {

/// `Line` is the axis that has a scale for each index, and `Block` the other.
/// Tiles of 128 lines by 4 blocks, in which every 32nd line is a neighbour.
template <int Line, int Block = 1 - Line>
constexpr ScaleDigit cudaDigits[] = {
    {Line, 128}, {Block, 4}, {Line, 1, 32}, {Line, 32, 4}, {Block, 1, 4}};

/// From rocm_scale_layout.cuh in ROCm's Transformer Engine, which also pads
/// with the scale 1.
template <int Line, int Block = 1 - Line>
constexpr ScaleDigit gfx1250Digits[] = {{Block, 4}, {Line}, {Block, 1, 4}};

constexpr ScaleDigit rowMajor[] = {{0}, {1}};

constexpr ScaleLayout layouts[] = {
    {"cuda",
     "sm_80, sm_86, sm_89, sm_90a, sm_100, sm_120",
     {{128, 4}, cudaDigits<0>},
     {{4, 128}, cudaDigits<1>}},
    {"hip", "gfx942, gfx950", {{1, 1}, rowMajor}, {{1, 1}, rowMajor}},
    {"gfx1250",
     "gfx1250",
     {{4, 4}, gfx1250Digits<0>},
     {{4, 4}, gfx1250Digits<1>},
     /*padding=*/127}};

std::span<const ScaleLayout> ScaleLayout::getAll() { return layouts; }

const ScaleLayout *ScaleLayout::find(std::string_view name) {
  if (name.find(',') != std::string_view::npos)
    return nullptr;
  for (const ScaleLayout &layout : layouts)
    if (concat(" ", layout.name, ", ", layout.targets, ",")
            .find(concat(" ", name, ",")) != std::string::npos)
      return &layout;
  return nullptr;
}

std::optional<PaddedScales> ScaleLayout::arrange(const Encoding &weight) const {
  const std::vector<int64_t> &shape = weight.shape, &group = weight.group;
  if (weight.getPlane(scalePlane).type != DType::E8M0 || shape.size() < 2)
    return std::nullopt;
  // The groups of a convolution's kernel take in both of its other axes.
  bool isStack = shape.size() == 3 && shape[2] > 1 && group[0] == 1 &&
                 (group[1] == 1 || group[2] == 1);
  std::optional<MatrixScales> scales = MatrixScales::get(weight, isStack);
  // A 3x3 kernel has groups of 27, which no vendor takes.
  auto isBlock = [](int64_t extent) {
    return extent == 1 || extent == scaleGroupDepth ||
           extent == MatrixScales::whole;
  };
  if (!scales || !isBlock(scales->rows) || !isBlock(scales->columns))
    return std::nullopt;
  int64_t rows = shape[isStack];
  int64_t columns = isStack ? shape[2] : weight.getNumColumns();
  auto count = [](int64_t extent, int64_t shared) {
    return extent == 0 ? 0 : (extent - 1) / shared + 1;
  };

  PaddedScales result{
      .isColumnWise = group[isStack] > 1 || (rows == 1 && scales->columns == 1),
      .isStack = isStack,
      .matrices = isStack ? shape[0] : 1,
      .grid = {count(rows, scales->rows), count(columns, scales->columns)},
      .digits = {},
      .padding = padding};
  const Form &form = result.isColumnWise ? columnWise : rowWise;
  for (int axis : {0, 1})
    result.padded[axis] = roundUp(result.grid[axis], form.multiples[axis]);
  for (ScaleDigit digit : form.digits) {
    if (digit.extent == 0)
      digit.extent = result.padded[digit.axis] / digit.step;
    result.digits.push_back(digit);
  }
  return result;
}

std::vector<int64_t> PaddedScales::getShape() const {
  if (isStack)
    return {matrices, padded[0], padded[1]};
  return {padded[0], padded[1]};
}

int64_t PaddedScales::getOffset(int64_t row, int64_t column) const {
  int64_t offset = 0;
  for (auto [axis, step, extent] : digits)
    offset = offset * extent + (axis == 0 ? row : column) / step % extent;
  return offset;
}

void PaddedScales::apply(const std::byte *gathered, std::byte *out) const {
  std::fill_n(out, getSize(), std::byte(padding));
  if (getSize() == 0)
    return;
  // A row and a column each add a part of the offset, whatever the other is.
  std::vector<int64_t> columnOffsets(grid[1]);
  for (int64_t column = 0; column < grid[1]; ++column)
    columnOffsets[column] = getOffset(0, column);
  for (int64_t matrix = 0; matrix < matrices; ++matrix)
    for (int64_t row = 0; row < grid[0]; ++row) {
      std::byte *start =
          out + matrix * padded[0] * padded[1] + getOffset(row, 0);
      for (int64_t offset : columnOffsets)
        start[offset] = *gathered++;
    }
}

} // namespace diecast
