// Removes the copies that a reshape, or the step before them, can stand for.

#include "Schedule/EntryPass.h"

#include "Schedule/Rewrites.h"
#include "diecast/Dialect/Analysis/Builders.h"
#include "diecast/Dialect/Analysis/Flatten.h"
#include "diecast/Dialect/Analysis/Views.h"
#include "diecast/Dialect/IR/Dialect.h"
#include "diecast/Numerics/AttentionLayout.h"

using namespace mlir;
using namespace diecast;

namespace diecast {
#define GEN_PASS_DEF_REMOVECOPIESPASS
#include "diecast/Dialect/Transforms/Passes.h.inc"
} // namespace diecast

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

/// A fused GEMM that rounds to `element` anyway can write it. Makes it do so,
/// if `value` is its result and nothing else reads that. In an fp32 graph, q, k
/// and v would otherwise get an epilogue each, which would keep them apart.
static bool narrowProduct(Value value, Type element) {
  Operation *source = value.hasOneUse() ? value.getDefiningOp() : nullptr;
  if (source && isReshape(source)) {
    if (!narrowProduct(source->getOperand(0), element))
      return false;
  } else if (auto product = dyn_cast_if_present<FusedGemmOp>(source);
             product && !product.getExperts() &&
             product.getOutput() == element) {
    OpBuilder builder(product);
    product.getInitMutable().set(castTensor(
        builder, createEmptyLike(builder, product.getInit(), element),
        product.getType().clone(element)));
  } else {
    return false;
  }
  setElementType(value, element);
  return true;
}

/// Attention can write its result's axes in another order.
static Value transposeAttention(OpBuilder &builder, linalg::GenericOp copy) {
  auto attention = copy->getOperand(0).getDefiningOp<AttentionOp>();
  SmallVector<AffineMap> maps = copy.getIndexingMapsArray();
  if (!attention || !attention->hasOneUse() || !maps[0].isPermutation() ||
      !maps[1].isPermutation())
    return {};
  constexpr size_t result = 3;
  SmallVector<Attribute> layouts(attention.getLayouts().getValue());
  StringRef before = cast<StringAttr>(layouts[result]);
  SmallVector<char> letters =
      applyPermutationMap(maps[1].compose(inversePermutation(maps[0])),
                          ArrayRef(before.data(), before.size()));
  StringRef after(letters.data(), letters.size());
  if (!attentionAxes[result].allows(after))
    return {};
  layouts[result] = builder.getStringAttr(after);
  // Attention moves to where the copy's destination is known. Behind an update,
  // its read of the old state would keep that from working in place.
  for (Operation *op = attention->getNextNode(); op != copy;
       op = op->getNextNode())
    if (isa<UpdateOp>(op))
      return {};
  attention->moveBefore(copy);
  attention.setLayoutsAttr(builder.getArrayAttr(layouts));
  attention.getInitMutable().set(copy->getOperand(1));
  attention.getResult().setType(
      cast<RankedTensorType>(copy.getResult(0).getType()));
  return attention;
}

/// What can stand for `op`, or null.
static Value findReplacement(linalg::GenericOp op) {
  if (op->getNumOperands() != 2 || op.getNumResults() != 1 ||
      !op.isAllParallelLoops())
    return {};
  Block &body = *op.getBody();
  Value source = op->getOperand(0), yielded = body.back().getOperand(0);
  auto round = yielded.getDefiningOp<RoundOp>();
  if ((round ? round.getSource() : yielded) != body.getArgument(0) ||
      body.getOperations().size() != (round ? 2U : 1U))
    return {};
  OpBuilder builder(op);
  if (!keepsOrder(op))
    return round ? nullptr : transposeAttention(builder, op);
  if (round && !narrowProduct(source, yielded.getType()))
    return {};
  return moveUnitAxes(builder, source, op->getOperand(1));
}

void diecast::removeCopies(func::FuncOp entry) {
  for (auto op : llvm::make_early_inc_range(entry.getOps<linalg::GenericOp>()))
    if (Value replacement = findReplacement(op)) {
      op.getResult(0).replaceAllUsesWith(replacement);
      op.erase();
    }
}

namespace {

struct RemoveCopiesPass
    : EntryPass<diecast::impl::RemoveCopiesPassBase<RemoveCopiesPass>> {
  LogicalResult run(func::FuncOp entry) override {
    removeCopies(entry);
    return success();
  }
};

} // namespace
