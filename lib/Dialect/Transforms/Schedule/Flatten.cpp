// Tensors as one axis, and the ops that see no difference.

#include "Dialect/Transforms/Schedule/Flatten.h"

#include "Dialect/Transforms/Builders.h"
#include "Dialect/Transforms/ScheduleSteps.h"
#include "Dialect/Transforms/Views.h"

using namespace mlir;
using namespace diecast;

bool diecast::keepsOrder(linalg::LinalgOp op) {
  if (!op.isAllParallelLoops())
    return false;
  SmallVector<AffineExpr> loops;
  for (auto [loop, extent] : llvm::enumerate(op.getStaticLoopRanges()))
    if (extent != 1)
      loops.push_back(getAffineDimExpr(loop, op.getContext()));
  return llvm::all_of(op->getOpOperands(), [&](OpOperand &operand) {
    SmallVector<AffineExpr> axes;
    for (auto [axis, size] :
         llvm::zip(op.getMatchingIndexingMap(&operand).getResults(),
                   op.getShape(&operand)))
      if (size != 1)
        axes.push_back(axis);
    return op.getRank(&operand) > 0 && axes == loops;
  });
}

AffineMap diecast::getUnitReshapeMap(Operation *op) {
  auto merge = dyn_cast_if_present<tensor::CollapseShapeOp>(op);
  auto split = dyn_cast_if_present<tensor::ExpandShapeOp>(op);
  if (!merge && !split)
    return {};
  RankedTensorType finer = merge ? merge.getSrcType() : split.getResultType();
  Builder b(op);
  SmallVector<AffineExpr> indices(
      cast<ShapedType>(op->getOperand(0).getType()).getRank(),
      b.getAffineConstantExpr(0));
  for (auto [whole, parts] :
       llvm::enumerate(merge ? merge.getReassociationIndices()
                             : split.getReassociationIndices())) {
    llvm::erase_if(parts,
                   [&](int64_t at) { return finer.getDimSize(at) == 1; });
    if (parts.size() > 1)
      return {};
    for (int64_t part : parts)
      indices[merge ? part : whole] = b.getAffineDimExpr(merge ? whole : part);
  }
  return AffineMap::get(cast<ShapedType>(op->getResult(0).getType()).getRank(),
                        0, indices, op->getContext());
}

Value diecast::skipReshapes(Value value) {
  while (value.getDefiningOp() && isReshape(value.getDefiningOp()))
    value = value.getDefiningOp()->getOperand(0);
  return value;
}

static ReassociationIndices listAxes(ShapedType type) {
  return llvm::to_vector<2>(llvm::seq(type.getRank()));
}

Value diecast::flatten(OpBuilder &builder, Value tensor) {
  auto type = cast<RankedTensorType>(tensor.getType());
  if (type.getRank() > 1)
    tensor = tensor::CollapseShapeOp::create(builder, tensor.getLoc(), tensor,
                                             listAxes(type));
  return castTensor(builder, tensor, type.clone({ShapedType::kDynamic}));
}

Value diecast::unflatten(OpBuilder &builder, Value flat, Value like) {
  auto type = cast<RankedTensorType>(like.getType());
  if (type.hasStaticShape())
    flat = castTensor(builder, flat, type.clone({type.getNumElements()}));
  if (type.getRank() == 1)
    return flat;
  return tensor::ExpandShapeOp::create(
      builder, flat.getLoc(), type, flat, listAxes(type),
      tensor::getMixedSizes(builder, flat.getLoc(), like));
}

/// Groups each axis of size 1 with a neighbour that is longer.
static SmallVector<ReassociationIndices> groupUnitAxes(ShapedType type) {
  SmallVector<ReassociationIndices> groups;
  ReassociationIndices pending;
  for (auto [axis, size] : llvm::enumerate(type.getShape())) {
    pending.push_back(axis);
    if (size != 1)
      groups.push_back(std::exchange(pending, {}));
  }
  if (!groups.empty())
    groups.back().append(pending);
  return groups;
}

/// `source` with the shape of `like`, which differs only in axes of size 1.
static Value moveUnitAxes(OpBuilder &builder, Value source, Value like) {
  auto from = cast<RankedTensorType>(source.getType());
  auto to = cast<RankedTensorType>(like.getType());
  if (from == to)
    return source;
  Location loc = source.getLoc();
  if (llvm::is_contained(from.getShape(), 1))
    source = tensor::CollapseShapeOp::create(builder, loc, source,
                                             groupUnitAxes(from));
  SmallVector<ReassociationIndices> groups = groupUnitAxes(to);
  source = castTensor(builder, source,
                      tensor::CollapseShapeOp::inferCollapsedType(to, groups));
  if (source.getType() == to)
    return source;
  return tensor::ExpandShapeOp::create(
      builder, loc, to, source, groups,
      tensor::getMixedSizes(builder, loc, like));
}

void diecast::replaceCopiesByReshapes(func::FuncOp entry) {
  for (auto op :
       llvm::make_early_inc_range(entry.getOps<linalg::GenericOp>())) {
    if (op->getNumOperands() != 2 || op.getNumResults() != 1 ||
        op.getBody()->getOperations().size() != 1 ||
        op.getBody()->back().getOperand(0) != op.getBody()->getArgument(0) ||
        !keepsOrder(op))
      continue;
    OpBuilder builder(op);
    op.getResult(0).replaceAllUsesWith(
        moveUnitAxes(builder, op->getOperand(0), op->getOperand(1)));
    op.erase();
  }
}
