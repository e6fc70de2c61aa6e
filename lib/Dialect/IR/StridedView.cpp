// Where the elements of a view lie in the tensor that it views.

#include "diecast/Dialect/IR/StridedView.h"

using namespace mlir;
using namespace diecast;

using Axis = StridedView::Axis;

std::optional<Axis> diecast::mergeAxes(ArrayRef<Axis> axes) {
  Axis merged;
  for (Axis axis : llvm::reverse(axes)) {
    if (axis.size == 1)
      continue;
    if (merged.size == 1)
      merged = axis;
    else if (ShapedType::isDynamic(axis.size) ||
             ShapedType::isDynamic(merged.size))
      merged.size = ShapedType::kDynamic;
    else if (axis.stride == merged.stride * merged.size)
      merged.size *= axis.size;
    else
      return std::nullopt;
    if (ShapedType::isDynamic(merged.size) && (axis.stride || merged.stride))
      return std::nullopt;
  }
  return merged;
}

std::optional<SmallVector<Axis>> diecast::splitAxis(Axis axis,
                                                    ArrayRef<int64_t> sizes) {
  SmallVector<Axis> axes;
  for (int64_t size : sizes)
    axes.push_back({size, 0});
  if (axis.stride == 0)
    return axes;
  int64_t known = 1;
  for (int64_t size : sizes)
    known *= ShapedType::isDynamic(size) ? 1 : size;
  if (llvm::count_if(sizes, ShapedType::isDynamic) > 1 || known == 0)
    return std::nullopt;
  int64_t stride = axis.stride;
  for (Axis &part : llvm::reverse(axes)) {
    if (ShapedType::isDynamic(part.size))
      part.size = axis.size / known;
    part.stride = part.size == 1 ? 0 : stride;
    stride *= part.size;
  }
  return axes;
}

std::optional<SmallVector<Axis>> diecast::getLoopAxes(OpOperand &operand,
                                                      ArrayRef<Axis> axes) {
  auto op = cast<linalg::LinalgOp>(operand.getOwner());
  AffineMap map = op.getMatchingIndexingMap(&operand);
  if (!map.isProjectedPermutation(/*allowZeroInResults=*/true))
    return std::nullopt;
  SmallVector<Axis> loops;
  for (int64_t size : op.getStaticLoopRanges())
    loops.push_back({size, 0});
  for (auto [result, axis] : llvm::zip(map.getResults(), axes))
    if (auto loop = dyn_cast<AffineDimExpr>(result))
      loops[loop.getPosition()] = axis;
  return loops;
}
