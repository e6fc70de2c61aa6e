// A weight's matrix and scales as a fused GEMM sees them, and which it can
// read.

#include "diecast/Numerics/MatrixScales.h"

#include <functional>
#include <numeric>

namespace diecast {

/// The extent of a group once the axes from `begin` to `end` are flattened.
/// Empty unless groups are then consecutive, and all but the last are equal.
static std::optional<int64_t> flatten(const Encoding &weight, size_t begin,
                                      size_t end) {
  const std::vector<int64_t> &shape = weight.shape, &group = weight.group;
  int64_t inner = 1;
  for (; end > begin && group[end - 1] >= shape[end - 1]; --end)
    inner *= shape[end - 1];
  if (end <= begin || inner == 0)
    return MatrixScales::whole;
  size_t cut = end - 1;
  for (size_t axis = begin; axis < cut; ++axis)
    if (shape[axis] > 1 && (group[axis] > 1 || shape[cut] % group[cut] != 0))
      return std::nullopt;
  return group[cut] * inner;
}

static int64_t multiply(const std::vector<int64_t> &extents, size_t begin,
                        size_t end) {
  return std::accumulate(extents.begin() + int64_t(begin),
                         extents.begin() + int64_t(end), int64_t(1),
                         std::multiplies<>());
}

/// The first `layerAxes` choose a matrix, and those from there to `rowAxes`
/// count its rows.
static std::optional<MatrixScales> findGrid(const Encoding &weight,
                                            size_t layerAxes, size_t rowAxes) {
  if (!weight.format.isScaled())
    return MatrixScales();
  DType type = weight.format.getPlane(scalePlane).type;
  if (weight.format.getNumPlanes() != 2 ||
      (type != DType::F32 && type != DType::E8M0))
    return std::nullopt;
  size_t rank = weight.shape.size();
  std::optional<int64_t> layers = flatten(weight, 0, layerAxes);
  std::optional<int64_t> rows = flatten(weight, layerAxes, rowAxes);
  std::optional<int64_t> columns = flatten(weight, rowAxes, rank);
  if (!rows || !columns || (layers != 1 && layers != MatrixScales::whole))
    return std::nullopt;
  MatrixScales scales{getByteWidth(type), *rows, *columns};
  if (layers == 1)
    scales.perExpert = multiply(weight.getScaleShape(), layerAxes, rank);
  return scales;
}

std::optional<MatrixScales> MatrixScales::get(const Encoding &weight,
                                              bool isStack) {
  if (!isStack)
    return findGrid(weight, 0, weight.shape.empty() ? 0 : 1);
  return weight.shape.size() == 3 ? findGrid(weight, 1, 2) : std::nullopt;
}

/// Those of the smallest layer that holds the window, or else of all rows. A
/// scale that differs only between layers is then constant in the window.
static std::optional<MatrixScales> findScales(const Encoding &weight,
                                              const WeightWindow &window) {
  size_t rowAxes = window.rowAxes;
  if (rowAxes == 1)
    return MatrixScales::get(weight, window.isStack);
  for (size_t layerAxes = rowAxes - 1; layerAxes > 0; --layerAxes) {
    int64_t rows = multiply(weight.shape, layerAxes, rowAxes);
    if (rows == 0 || multiply(weight.shape, 0, layerAxes) == 1 ||
        window.firstRow % rows + window.getNumRows() > rows)
      continue;
    if (auto scales = findGrid(weight, layerAxes, rowAxes)) {
      scales->layerRows = rows;
      return scales;
    }
  }
  return findGrid(weight, 0, rowAxes);
}

std::optional<WeightMatrix> WeightMatrix::get(const Encoding &weight,
                                              const WeightWindow &window) {
  const std::vector<int64_t> &shape = weight.shape;
  WeightMatrix matrix;
  if (window.isStack) {
    if (shape.size() != 3 || window.rowAxes != 1)
      return std::nullopt;
    matrix.rows = matrix.innerRows = shape[1];
    matrix.columns = shape[2];
  } else if (window.rowAxes == 1) {
    matrix.rows = weight.getNumRows();
    matrix.columns = weight.getNumColumns();
  } else {
    // Kernels divide by the rows of a shard, so there must be some.
    if (window.rowAxes < 1 || window.rowAxes >= std::ssize(shape) ||
        weight.getNumElements() == 0)
      return std::nullopt;
    matrix.innerRows = multiply(shape, 1, window.rowAxes);
    matrix.rows = shape[0] * matrix.innerRows;
    matrix.columns = multiply(shape, window.rowAxes, shape.size());
  }
  auto fits = [](int64_t first, int64_t count, int64_t extent) {
    return first >= 0 && count >= 0 && count <= extent - first;
  };
  if (!fits(window.firstRow, window.getNumRows(), matrix.rows) ||
      !fits(window.firstColumn, window.getNumColumns(), matrix.columns))
    return std::nullopt;
  matrix.scales = findScales(weight, window);
  return matrix;
}

bool canFuse(const Encoding &weight, const WeightWindow &window) {
  std::optional<WeightMatrix> matrix = WeightMatrix::get(weight, window);
  if (!matrix || !matrix->scales)
    return false;
  const MatrixScales &scales = *matrix->scales;
  int64_t axis = window.axis;
  int64_t first =
      axis == 1 ? window.firstColumn : window.firstRow % scales.layerRows;
  return !scales.variesAlong(axis) || scales.isPerPosition(axis) ||
         (scales.getExtent(axis) % scaleGroupDepth == 0 &&
          first % scaleGroupDepth == 0);
}

} // namespace diecast
