// Finds the bias and roundings after a contraction that its fused GEMM can do.

#include "Fuse/GemmEpilogue.h"

#include "Fuse/GemmForm.h"
#include "diecast/Dialect/Analysis/Contraction.h"
#include "diecast/Dialect/Analysis/Views.h"
#include "diecast/Dialect/IR/Dialect.h"
#include "diecast/Dialect/IR/Interfaces.h"

using namespace mlir;
using namespace diecast;

static OpOperand *getOnlyUseInBlock(Value value) {
  return value.hasOneUse() &&
                 value.user_begin()->getBlock() == value.getParentBlock()
             ? &*value.use_begin()
             : nullptr;
}

static bool reshapesRows(Operation *op, int64_t n) {
  if (!isReshape(op))
    return false;
  auto type = cast<ShapedType>(op->getResult(0).getType());
  return type.getRank() > 0 && type.getShape().back() == n;
}

GemmEpilogue::GemmEpilogue(Value sums, StridedView features, int64_t n,
                           bool takesBias)
    : output(Float32Type::get(sums.getContext())), result(sums),
      features(std::move(features)), n(n) {
  // Any view may lie before the bias, as when Flax splits features into heads.
  for (GemmEpilogue ahead = *this; takesBias;) {
    OpOperand *use = getOnlyUseInBlock(ahead.result);
    if (use && ahead.takeView(*use))
      continue;
    if (use && ahead.takeBias(*use))
      *this = ahead;
    break;
  }
  // A rounding behind other views is its reader's. Taking it would keep the
  // values of attention from merging with the queries and keys.
  for (int roundings = 0; roundings < 2;) {
    OpOperand *use = getOnlyUseInBlock(result);
    if (!use)
      return;
    Operation *op = use->getOwner();
    if (reshapesRows(op, n))
      views.push_back(op);
    else if (!isa<RoundOp>(op))
      return;
    else if (roundings++ == 0)
      output = getElementTypeOrSelf(op->getResult(0));
    result = op->getResult(0);
  }
}

bool GemmEpilogue::takeView(OpOperand &use) {
  auto view = dyn_cast<ViewOpInterface>(use.getOwner());
  if (!feedsView(use) || !view.keepsElements() || isConversion(view))
    return false;
  std::optional<StridedView> next = view.applyTo(features);
  if (!next)
    return false;
  features = *next;
  views.push_back(view);
  result = view->getResult(0);
  return true;
}

/// An addend is a bias if it has consecutive values for the features.
bool GemmEpilogue::takeBias(OpOperand &use) {
  OpOperand *addend = getOtherAddend(use);
  if (!addend || !getElementTypeOrSelf(use.getOwner()->getResult(0)).isF32())
    return false;
  std::optional<StridedView> view = getLoopView(*addend);
  Value root = getViewRoot(addend->get());
  auto isExact = [](Operation *op) {
    return !isConversion(op) || getElementTypeOrSelf(op->getResult(0)).isF32();
  };
  auto stepsAlike = [](StridedView::Axis a, StridedView::Axis b) {
    return a.stride == b.stride;
  };
  if (!view || !root.getDefiningOp<CastOp>() ||
      !llvm::all_of(getViewChain(addend->get()), isExact) ||
      !llvm::equal(view->axes, features.axes, stepsAlike))
    return false;
  bias = root;
  biasOffset = view->offset;
  result = use.getOwner()->getResult(0);
  return true;
}

Value GemmEpilogue::createBias(OpBuilder &builder) const {
  if (!bias)
    return {};
  Location loc = bias.getLoc();
  auto type = cast<RankedTensorType>(bias.getType());
  if (type.getRank() == 0)
    return tensor::ExpandShapeOp::create(builder, loc, type.clone({1}), bias,
                                         groupTrailing(0, 0));
  Value flat = bias;
  if (type.getRank() > 1)
    flat = tensor::CollapseShapeOp::create(builder, loc, bias,
                                           groupTrailing(0, type.getRank()));
  return builder.createOrFold<tensor::ExtractSliceOp>(
      loc, flat,
      getAsIndexOpFoldResult(builder.getContext(), ArrayRef(biasOffset)),
      getAsIndexOpFoldResult(builder.getContext(), ArrayRef(n)),
      ArrayRef<OpFoldResult>(builder.getIndexAttr(1)));
}
