// Fuses a weight's cast with its contraction, bias and roundings.

#include "Fuse/Fusions.h"

#include "Fuse/GemmForm.h"
#include "diecast/Dialect/Analysis/Builders.h"
#include "diecast/Dialect/Analysis/Contraction.h"
#include "diecast/Dialect/Analysis/Views.h"
#include "diecast/Numerics/MatrixScales.h"

using namespace mlir;
using namespace diecast;

using Axis = StridedView::Axis;

namespace {

/// A contraction's loops by their part in result[m, n] = input[m, k] * weight.
/// Those of n and k are in the order in which the weight stores them.
struct GemmLoops {
  SmallVector<unsigned> m, n, k;
};

/// The part of the stored matrix that is the weight.
struct Window {
  int64_t axis = 0;
  SmallVector<int64_t> offsets;
  int64_t n = 0;
  int64_t k = 0;
};

/// The ops after the contraction that the kernel also does.
struct Epilogue {
  SmallVector<Operation *> reshapes;
  /// The tensor that holds the bias, and where in it the bias starts.
  Value bias;
  int64_t biasOffset = 0;
  Type output;
  Value result;
};

} // namespace

static std::optional<GemmLoops>
classifyLoops(linalg::LinalgOp op, AffineMap input, ArrayRef<Axis> weight) {
  AffineMap result = op.getIndexingMapsArray().back();
  if (!input.isProjectedPermutation() || !result.isProjectedPermutation())
    return std::nullopt;
  GemmLoops loops;
  for (unsigned loop : llvm::seq(op.getNumLoops())) {
    bool inInput = input.isFunctionOfDim(loop);
    bool inResult = result.isFunctionOfDim(loop);
    if (inInput && inResult && weight[loop].stride == 0)
      continue;
    if (inInput == inResult || ShapedType::isDynamic(weight[loop].size))
      return std::nullopt;
    (inInput ? loops.k : loops.n).push_back(loop);
  }
  for (unsigned axis : llvm::seq(result.getNumResults()))
    if (input.isFunctionOfDim(result.getDimPosition(axis)))
      loops.m.push_back(result.getDimPosition(axis));
  for (SmallVector<unsigned> *part : {&loops.n, &loops.k})
    llvm::sort(*part, [&](unsigned a, unsigned b) {
      return std::pair(weight[b].stride, a) < std::pair(weight[a].stride, b);
    });
  return loops.k.empty() ? std::nullopt : std::optional(loops);
}

static SmallVector<Axis> select(ArrayRef<Axis> axes, ArrayRef<unsigned> loops) {
  return llvm::map_to_vector(loops, [&](unsigned loop) { return axes[loop]; });
}

/// The readings of the view as a window: two, if it has an extent of 1.
static SmallVector<Window> findWindows(int64_t columns, const StridedView &view,
                                       const GemmLoops &loops) {
  std::optional<Axis> n = mergeAxes(select(view.axes, loops.n));
  std::optional<Axis> k = mergeAxes(select(view.axes, loops.k));
  int64_t firstColumn = view.offset % columns;
  SmallVector<Window> windows;
  if (!n || !k)
    return windows;
  for (int64_t axis : {1, 0}) {
    auto [down, across] = axis ? std::pair(*n, *k) : std::pair(*k, *n);
    if ((down.size == 1 || down.stride == columns) &&
        (across.size == 1 || across.stride == 1) &&
        firstColumn + across.size <= columns)
      windows.push_back(
          {axis, {view.offset / columns, firstColumn}, n->size, k->size});
  }
  return windows;
}

/// Takes the addend as a bias if it is a vector along the last axis.
static bool absorbBias(OpOperand &addend, Epilogue &epilogue) {
  std::optional<StridedView> view = getLoopView(addend);
  Value root = getViewRoot(addend.get());
  auto isExact = [](Operation *op) {
    return !isConversion(op) || getElementTypeOrSelf(op->getResult(0)).isF32();
  };
  if (!view || !root.getDefiningOp<CastOp>() ||
      !llvm::all_of(getViewChain(addend.get()), isExact) ||
      (view->axes.back().stride != 1 && view->axes.back().size != 1) ||
      llvm::any_of(ArrayRef(view->axes).drop_back(),
                   [](Axis axis) { return axis.stride != 0; }))
    return false;
  epilogue.bias = root;
  epilogue.biasOffset = view->offset;
  return true;
}

/// Extends `epilogue`, whose result has n as its last axis, as far as it goes.
static void extend(Epilogue &epilogue, int64_t n, bool takesBias) {
  int roundings = 0;
  while (epilogue.result.hasOneUse() && roundings < 2) {
    OpOperand &use = *epilogue.result.use_begin();
    Operation *op = use.getOwner();
    if (op->getBlock() != epilogue.result.getParentBlock())
      return;
    if (isa<RoundOp>(op)) {
      if (roundings++ == 0)
        epilogue.output = getElementTypeOrSelf(op->getResult(0));
    } else if (isReshape(op)) {
      auto type = cast<ShapedType>(op->getResult(0).getType());
      if (type.getRank() == 0 || type.getShape().back() != n)
        return;
      epilogue.reshapes.push_back(op);
    } else if (OpOperand *addend = getOtherAddend(use);
               !addend || !takesBias || roundings ||
               !getElementTypeOrSelf(op->getResult(0)).isF32() ||
               epilogue.bias || !absorbBias(*addend, epilogue)) {
      return;
    }
    epilogue.result = op->getResult(0);
  }
}

/// Groups the axes after the first `kept` into one; with none after them, the
/// grouping drops a last axis of size 1.
static SmallVector<ReassociationIndices> groupTrailing(int64_t kept,
                                                       int64_t rank) {
  SmallVector<ReassociationIndices> groups;
  for (int64_t axis : llvm::seq(kept))
    groups.push_back({axis});
  if (rank > kept)
    groups.push_back(llvm::to_vector<2>(llvm::seq(kept, rank)));
  else if (kept > 0)
    groups.back().push_back(kept);
  return groups;
}

static Value createBias(OpBuilder &builder, const Epilogue &epilogue,
                        int64_t n) {
  Value bias = epilogue.bias;
  if (!bias)
    return {};
  Location loc = bias.getLoc();
  auto type = cast<RankedTensorType>(bias.getType());
  if (type.getRank() == 0)
    return tensor::ExpandShapeOp::create(builder, loc, type.clone({1}), bias,
                                         groupTrailing(0, 0));
  if (type.getRank() > 1)
    bias = tensor::CollapseShapeOp::create(builder, loc, bias,
                                           groupTrailing(0, type.getRank()));
  return builder.createOrFold<tensor::ExtractSliceOp>(
      loc, bias,
      getAsIndexOpFoldResult(builder.getContext(),
                             ArrayRef(epilogue.biasOffset)),
      getAsIndexOpFoldResult(builder.getContext(), ArrayRef(n)),
      ArrayRef<OpFoldResult>(builder.getIndexAttr(1)));
}

/// The activation as [m..., k], before its rounding, which the kernel does.
static Value createInput(OpBuilder &builder, OpOperand &operand,
                         const GemmLoops &loops, ArrayRef<Axis> weight) {
  Value input = operand.get();
  auto op = cast<linalg::LinalgOp>(operand.getOwner());
  // Upstream's fusion can leave a rounding here that is not to the compute
  // dtype.
  if (auto round = input.getDefiningOp<RoundOp>();
      round && getElementTypeOrSelf(op->getOperand(0)) ==
                   getElementTypeOrSelf(op->getOperand(1)))
    input = round.getSource();
  input = orderAxes(
      builder, input, op.getMatchingIndexingMap(&operand),
      llvm::to_vector(llvm::concat<const unsigned>(loops.m, loops.k)));
  auto type = cast<RankedTensorType>(input.getType());
  SmallVector<int64_t> shape(type.getShape().take_front(loops.m.size()));
  for (unsigned loop : loops.k)
    shape.push_back(weight[loop].size);
  input = castTensor(builder, input, type.clone(shape));
  if (loops.k.size() == 1)
    return input;
  return tensor::CollapseShapeOp::create(
      builder, input.getLoc(), input,
      groupTrailing(loops.m.size(), shape.size()));
}

/// Splits the last axis of a fused result into the contraction's n loops.
static Value splitColumns(OpBuilder &builder, Value value,
                          const GemmLoops &loops, ArrayRef<Axis> weight) {
  if (loops.n.size() == 1)
    return value;
  auto type = cast<RankedTensorType>(value.getType());
  SmallVector<int64_t> shape(type.getShape().drop_back());
  for (unsigned loop : loops.n)
    shape.push_back(weight[loop].size);
  auto groups = groupTrailing(loops.m.size(), shape.size());
  if (loops.n.empty())
    return tensor::CollapseShapeOp::create(builder, value.getLoc(), value,
                                           groups);
  return tensor::ExpandShapeOp::create(builder, value.getLoc(),
                                       type.clone(shape), value, groups);
}

/// Of two weights, the second is fused and the first stands in for an input.
static CastOp getWeightCast(linalg::LinalgOp op) {
  auto second = getViewRoot(op->getOperand(1)).getDefiningOp<CastOp>();
  return second && second.getKind() == Kind::Weight
             ? second
             : getViewRoot(op->getOperand(0)).getDefiningOp<CastOp>();
}

/// Whether each row of the product has a matrix of its own from the pick, which
/// is the first of the weight's views.
static bool picksForEachRow(OpOperand &weight, const GemmLoops &loops,
                            ArrayRef<Axis> sizes) {
  SmallVector<Operation *> chain = getViewChain(weight.get());
  if (!isa<PickOp>(chain.front()))
    return false;
  unsigned axis = 0;
  auto findLoop = [&](OpOperand &operand) {
    return dyn_cast<AffineDimExpr>(cast<linalg::LinalgOp>(operand.getOwner())
                                       .getMatchingIndexingMap(&operand)
                                       .getResult(axis));
  };
  for (Operation *view : ArrayRef(chain).drop_front()) {
    auto copy = dyn_cast<linalg::LinalgOp>(view);
    AffineDimExpr loop = copy ? findLoop(view->getOpOperand(0)) : nullptr;
    auto slice = dyn_cast<tensor::ExtractSliceOp>(view);
    bool keepsAxis =
        slice && slice.getDroppedDims().none() &&
        slice.getStaticStride(axis) == 1 &&
        slice.getStaticSize(axis) == slice.getSourceType().getDimSize(axis);
    if (loop)
      axis = *copy.getIndexingMapsArray()[1].getResultPosition(loop);
    else if (!keepsAxis && !isa<tensor::CastOp>(view))
      return false;
  }
  AffineDimExpr picks = findLoop(weight);
  return picks && llvm::is_contained(loops.m, picks.getPosition()) &&
         llvm::all_of(loops.m, [&](unsigned loop) {
           return loop == picks.getPosition() || sizes[loop].size == 1;
         });
}

Fusion diecast::fuseGemm(CastOp cast, OpOperand &weight) {
  auto op = dyn_cast<linalg::LinalgOp>(weight.getOwner());
  if (!op || !isContraction(op) || !op.isDpsInput(&weight) ||
      !startsFromZero(op))
    return {nullptr, "it does not feed a contraction that starts from zero"};
  if (getWeightCast(op) != cast)
    return {nullptr, "the other operand of its contraction is a weight too"};
  if (llvm::any_of(getViewChain(weight.get()), isConversion))
    return {nullptr, "the model converts it to a dtype other than its compute"};
  std::optional<StridedView> view = getLoopView(weight);
  if (!view)
    return {nullptr, "strides cannot describe how it is read: it is empty, "
                     "slides, or is reshaped across a transpose or a slice"};
  OpOperand &activation = op->getOpOperand(1 - weight.getOperandNumber());
  std::optional<GemmLoops> loops =
      classifyLoops(op, op.getMatchingIndexingMap(&activation), view->axes);
  if (!loops)
    return {nullptr, "its contraction is not one plain matrix product"};
  SmallVector<Operation *> picks =
      llvm::filter_to_vector(getViewChain(weight.get()), llvm::IsaPred<PickOp>);
  bool isStack = !picks.empty();
  if (isStack && !picksForEachRow(weight, *loops, view->axes))
    return {nullptr, "its experts are not picked one for each row"};
  Encoding stored = cast.getSource().getType().getEncoding();
  SmallVector<Window> windows = findWindows(
      isStack ? stored.shape[2] : stored.getNumColumns(), *view, *loops);
  if (windows.empty())
    return {nullptr, "its rows are not rows of the stored matrix"};
  Window *window = llvm::find_if(windows, [&](const Window &candidate) {
    return canFuseAlong(stored, candidate.axis,
                        candidate.offsets[candidate.axis], isStack);
  });
  if (window == windows.end())
    return {nullptr, "its scale varies along the contraction"};

  OpBuilder builder(op);
  Epilogue epilogue{{}, {}, 0, builder.getF32Type(), op->getResult(0)};
  AffineMap resultMap = op.getIndexingMapsArray().back();
  if (loops->n.size() == 1 &&
      resultMap.getDimPosition(loops->m.size()) == loops->n[0])
    extend(epilogue, window->n, /*takesBias=*/!isStack);

  // The bias is known only where it is added.
  builder.setInsertionPointAfterValue(epilogue.result);
  SmallVector<OpOperand *> users(
      llvm::make_pointer_range(epilogue.result.getUses()));
  Value input = createInput(builder, activation, *loops, view->axes);
  Value bias = createBias(builder, epilogue, window->n);
  Value destination =
      createGemmDestination(builder, input, builder.getIndexAttr(window->n),
                            getElementTypeOrSelf(epilogue.result));
  Operation *fused = FusedGemmOp::create(
      builder, op.getLoc(), destination.getType(), input, cast.getSource(),
      isStack ? picks[0]->getOperand(1) : Value(), bias, destination,
      window->axis, window->offsets, getElementTypeOrSelf(cast),
      epilogue.output);
  Value result = restoreAxes(
      builder, splitColumns(builder, fused->getResult(0), *loops, view->axes),
      llvm::to_vector(llvm::concat<const unsigned>(loops->m, loops->n)),
      resultMap, op->getResult(0).getType());
  for (Operation *reshape : epilogue.reshapes)
    result = retypeView(builder.clone(*reshape), result);
  for (OpOperand *user : users)
    user->set(result);
  return {fused, {}};
}
