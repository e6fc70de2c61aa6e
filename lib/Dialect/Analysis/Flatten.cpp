// Tensors as one axis, and the ops that see no difference.

#include "diecast/Dialect/Analysis/Flatten.h"

#include "diecast/Dialect/Analysis/Builders.h"
#include "diecast/Dialect/Analysis/Views.h"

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
