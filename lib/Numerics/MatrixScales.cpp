// A weight's scales as a fused GEMM sees them, and which weights it can read.

#include "diecast/Numerics/MatrixScales.h"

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

std::optional<MatrixScales> MatrixScales::get(const Encoding &weight,
                                              bool isStack) {
  size_t rank = weight.shape.size(), rowAxis = isStack;
  if (isStack && rank != 3)
    return std::nullopt;
  if (!weight.format.isScaled())
    return MatrixScales();
  DType type = weight.format.getPlane(scalePlane).type;
  if (weight.format.getNumPlanes() != 2 ||
      (type != DType::F32 && type != DType::E8M0))
    return std::nullopt;
  std::optional<int64_t> rows = flatten(weight, rowAxis, rowAxis + (rank > 0));
  std::optional<int64_t> columns = flatten(weight, rowAxis + 1, rank);
  if (!rows || !columns)
    return std::nullopt;
  MatrixScales scales{getByteWidth(type), *rows, *columns};
  if (isStack && weight.group[0] < weight.shape[0]) {
    if (weight.group[0] > 1)
      return std::nullopt;
    scales.perExpert = weight.getNumScales() / weight.shape[0];
  }
  return scales;
}

bool canFuseAlong(const Encoding &weight, int64_t axis, int64_t first,
                  bool isStack) {
  std::optional<MatrixScales> scales = MatrixScales::get(weight, isStack);
  return scales && (!scales->variesAlong(axis) || scales->isPerPosition(axis) ||
                    (scales->getExtent(axis) % scaleGroupDepth == 0 &&
                     first % scaleGroupDepth == 0));
}

} // namespace diecast
