// Finds the axes of a parameter that count its output features.

#include "Import/Channels.h"

#include "diecast/Dialect/Analysis/AxisParts.h"
#include "diecast/Dialect/Analysis/Consumers.h"
#include "diecast/Dialect/Analysis/Views.h"

using namespace mlir;
using namespace diecast;

using Axes = SmallVector<StridedView::Axis>;

/// For a weight whose axes are merged after a transpose, as in a product with
/// [heads, in, depth]. Strides describe it only up to there.
static std::optional<Axes> followSummedAxes(OpOperand &weight,
                                            ArrayRef<unsigned> sums) {
  Value last = getViewRoot(weight.get());
  SmallVector<Operation *> rest(getViewChain(weight.get()));
  while (!rest.empty() && getStridedView(rest.front()->getResult(0))) {
    last = rest.front()->getResult(0);
    rest.erase(rest.begin());
  }
  std::optional<StridedView> view = getStridedView(last);
  if (!view)
    return std::nullopt;
  AxisParts parts;
  PartLayout first = llvm::map_to_vector(
      view->axes, [&](StridedView::Axis axis) { return parts.add(axis.size); });
  std::optional<PartLayout> layout = first;
  for (Operation *op : rest)
    if (layout)
      layout = parts.passForward(op, *layout);
  if (layout)
    layout = AxisParts::findLoops(weight, *layout,
                                  [](int64_t) { return std::string(); });
  if (!layout)
    return std::nullopt;
  Axes summed;
  for (auto [axis, part] : llvm::zip(view->axes, first))
    for (unsigned loop : sums)
      if (!part.empty() && StringRef((*layout)[loop]).contains(part))
        summed.push_back(axis);
  return summed;
}

static std::optional<Axes> findSummedAxes(OpOperand &weight) {
  SmallVector<unsigned> sums;
  cast<linalg::LinalgOp>(weight.getOwner()).getReductionDims(sums);
  std::optional<StridedView> view = getLoopView(weight);
  if (!view)
    return followSummedAxes(weight, sums);
  return llvm::to_vector_of<StridedView::Axis>(
      llvm::map_range(sums, [&](unsigned loop) { return view->axes[loop]; }));
}

std::optional<SmallVector<int64_t>> diecast::findChannels(OpOperand &weight) {
  std::optional<Axes> sums = findSummedAxes(weight);
  if (!sums)
    return std::nullopt;
  SmallVector<int64_t> channels;
  StridedView whole = *getStridedView(getViewRoot(weight.get()));
  for (auto [index, axis] : llvm::enumerate(whole.axes))
    if (llvm::none_of(*sums, [&](StridedView::Axis sum) {
          return sum.stride < axis.stride * axis.size &&
                 axis.stride < sum.stride * sum.size;
        }))
      channels.push_back(index);
  return channels;
}

std::optional<SmallVector<int64_t>> diecast::findRowAxis(Value table) {
  std::optional<StridedView> view = getStridedView(table);
  int64_t stride = view ? view->axes[countBatchAxes(table)].stride : 0;
  if (stride == 0)
    return std::nullopt;
  StridedView whole = *getStridedView(getViewRoot(table));
  for (auto [index, axis] : llvm::enumerate(whole.axes))
    if (axis.stride == stride)
      return SmallVector<int64_t>{static_cast<int64_t>(index)};
  return std::nullopt;
}
