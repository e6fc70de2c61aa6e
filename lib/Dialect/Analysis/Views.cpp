// Ops that rearrange or convert values without computing new ones.

#include "diecast/Dialect/Analysis/Views.h"

#include "diecast/Dialect/IR/Annotations.h"
#include "diecast/Dialect/IR/Dialect.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/Utils/IndexingUtils.h"

using namespace mlir;
using namespace diecast;

using Axis = StridedView::Axis;

static bool isCopy(linalg::LinalgOp op) {
  if (op.getNumDpsInputs() != 1 || op.getNumDpsInits() != 1 ||
      !op.hasPureTensorSemantics() || !op.isAllParallelLoops() ||
      !isa<RankedTensorType>(op->getOperand(0).getType()))
    return false;
  SmallVector<AffineMap> maps = op.getIndexingMapsArray();
  if (!maps[0].isProjectedPermutation(/*allowZeroInResults=*/true) ||
      !maps[1].isPermutation())
    return false;
  // Between bf16 and f16, a cast is a widening and then a narrowing.
  Block &body = *op.getBlock();
  Value value = body.getArgument(0);
  for (Operation &step : body.without_terminator()) {
    bool isFirst = &step == &body.front();
    if (!(isa<arith::TruncFOp>(step) ||
          (isFirst && isa<arith::ExtFOp>(step))) ||
        step.getOperand(0) != value || !hasPlainFloats(value.getType()) ||
        !hasPlainFloats(step.getResult(0).getType()))
      return false;
    value = step.getResult(0);
  }
  return body.getTerminator()->getOperand(0) == value;
}

bool diecast::isReshape(Operation *op) {
  return isa<tensor::CastOp, tensor::CollapseShapeOp, tensor::ExpandShapeOp>(
      op);
}

OpOperand *diecast::getViewSource(Operation *op) {
  if (!op)
    return nullptr;
  auto linalgOp = dyn_cast<linalg::LinalgOp>(op);
  bool isView =
      isReshape(op) || isa<PickOp>(op) || (linalgOp && isCopy(linalgOp)) ||
      (isa<tensor::ExtractSliceOp>(op) && op->getNumOperands() == 1) ||
      (isa<RoundOp>(op) && isa<TensorType>(op->getResult(0).getType()));
  return isView ? &op->getOpOperand(0) : nullptr;
}

bool diecast::feedsView(OpOperand &operand) {
  return getViewSource(operand.getOwner()) == &operand;
}

bool diecast::isConversion(Operation *view) {
  return getElementTypeOrSelf(view->getOperand(0)) !=
         getElementTypeOrSelf(view->getResult(0));
}

SmallVector<Operation *> diecast::getViewChain(Value value) {
  SmallVector<Operation *> chain;
  while (OpOperand *source = getViewSource(value.getDefiningOp())) {
    chain.push_back(source->getOwner());
    value = source->get();
  }
  std::reverse(chain.begin(), chain.end());
  return chain;
}

Value diecast::getViewRoot(Value value) {
  SmallVector<Operation *> chain = getViewChain(value);
  return chain.empty() ? value : chain.front()->getOperand(0);
}

bool diecast::viewsParameter(Value value) {
  auto root = dyn_cast<BlockArgument>(getViewRoot(value));
  auto function =
      root ? dyn_cast<func::FuncOp>(root.getOwner()->getParentOp()) : nullptr;
  return function &&
         function.getArgAttr(root.getArgNumber(), annotation::param);
}

OpOperand *diecast::findOnlyConsumer(Value value) {
  while (value.hasOneUse()) {
    OpOperand &use = *value.use_begin();
    if (!feedsView(use))
      return &use;
    value = use.getOwner()->getResult(0);
  }
  return nullptr;
}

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

/// Splits `axis` into axes of these sizes. One that is dynamic in the type
/// takes what the others leave.
static std::optional<SmallVector<Axis>> splitAxis(Axis axis,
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

/// The axes that the loops of `op` walk in an operand that has `axes`.
static std::optional<SmallVector<Axis>>
getLoopAxes(linalg::LinalgOp op, OpOperand &operand, ArrayRef<Axis> axes) {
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

/// The view that `op` gives of `source`.
static std::optional<StridedView> applyView(Operation *op,
                                            const StridedView &source) {
  ArrayRef<Axis> axes = source.axes;
  ArrayRef<int64_t> shape =
      cast<ShapedType>(op->getResult(0).getType()).getShape();
  StridedView view{source.offset, {}};
  if (auto copy = dyn_cast<linalg::LinalgOp>(op)) {
    SmallVector<Axis> loops = *getLoopAxes(copy, op->getOpOperand(0), axes);
    AffineMap result = copy.getIndexingMapsArray()[1];
    for (unsigned axis : llvm::seq(result.getNumResults()))
      view.axes.push_back(loops[result.getDimPosition(axis)]);
  } else if (auto collapse = dyn_cast<tensor::CollapseShapeOp>(op)) {
    for (ReassociationIndices &group : collapse.getReassociationIndices()) {
      std::optional<Axis> axis = mergeAxes(axes.slice(group[0], group.size()));
      if (!axis)
        return std::nullopt;
      view.axes.push_back(*axis);
    }
  } else if (auto expand = dyn_cast<tensor::ExpandShapeOp>(op)) {
    for (auto [axis, group] :
         llvm::zip(axes, expand.getReassociationIndices())) {
      auto parts = splitAxis(axis, shape.slice(group[0], group.size()));
      if (!parts)
        return std::nullopt;
      view.axes.append(*parts);
    }
    // A scalar expands to axes of size 1.
    view.axes.resize(shape.size());
  } else if (auto slice = dyn_cast<tensor::ExtractSliceOp>(op)) {
    llvm::SmallBitVector dropped = slice.getDroppedDims();
    for (auto [index, axis] : llvm::enumerate(axes)) {
      int64_t size = slice.getStaticSize(index);
      int64_t step = size == 1 ? 0 : slice.getStaticStride(index);
      view.offset += slice.getStaticOffset(index) * axis.stride;
      if (!dropped[index])
        view.axes.push_back({size, axis.stride * step});
    }
  } else {
    view.axes = source.axes;
    if (isa<PickOp>(op))
      view.axes[0] = {shape[0], 0};
  }
  return view;
}

std::optional<StridedView> diecast::getStridedView(Value value) {
  auto root = dyn_cast<RankedTensorType>(getViewRoot(value).getType());
  if (!root || !root.hasStaticShape() || root.getNumElements() == 0)
    return std::nullopt;
  std::optional<StridedView> view =
      StridedView{0, *splitAxis({root.getNumElements(), 1}, root.getShape())};
  for (Operation *op : getViewChain(value))
    if (view)
      view = applyView(op, *view);
  return view;
}

std::optional<StridedView> diecast::getLoopView(OpOperand &operand) {
  std::optional<StridedView> view = getStridedView(operand.get());
  if (!view)
    return std::nullopt;
  auto loops = getLoopAxes(cast<linalg::LinalgOp>(operand.getOwner()), operand,
                           view->axes);
  if (!loops)
    return std::nullopt;
  return StridedView{view->offset, *loops};
}
