// Fuses a weight's cast with its contraction, bias and roundings.

#include "Fuse/Fusions.h"

#include "Fuse/GemmEpilogue.h"
#include "Fuse/GemmForm.h"
#include "Fuse/GemmInput.h"
#include "Import/Unfuse.h"
#include "diecast/Dialect/Analysis/Builders.h"
#include "diecast/Dialect/Analysis/Contraction.h"
#include "diecast/Dialect/Analysis/Views.h"
#include "diecast/Numerics/MatrixScales.h"
#include "mlir/Dialect/Utils/IndexingUtils.h"

using namespace mlir;
using namespace diecast;

using Axis = StridedView::Axis;

static std::optional<GemmLoops>
classifyLoops(linalg::LinalgOp op, AffineMap input, ArrayRef<Axis> weight) {
  AffineMap result = op.getIndexingMapsArray().back();
  if (!result.isProjectedPermutation())
    return std::nullopt;
  GemmLoops loops;
  for (unsigned loop : llvm::seq(op.getNumLoops())) {
    bool inInput = input.isFunctionOfDim(loop);
    bool inResult = result.isFunctionOfDim(loop);
    // The input may index an axis of size 1 with a constant, or lack it.
    if (!inResult && weight[loop].size == 1)
      inInput = true;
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

/// The readings of the view as a window, those with the fewest row axes first.
/// A view with an extent of 1 can be read along either axis.
static SmallVector<WeightWindow> findWindows(const Encoding &weight,
                                             bool isStack,
                                             const StridedView &view,
                                             const GemmLoops &loops) {
  std::optional<Axis> n = mergeAxes(select(view.axes, loops.n));
  std::optional<Axis> k = mergeAxes(select(view.axes, loops.k));
  SmallVector<WeightWindow> windows;
  if (!n || !k)
    return windows;
  int64_t most =
      isStack ? 1 : std::max<int64_t>(std::ssize(weight.shape) - 1, 1);
  for (int64_t rowAxes : llvm::seq_inclusive<int64_t>(1, most)) {
    int64_t columns = WeightMatrix::get(weight, {rowAxes, isStack})->columns;
    int64_t firstColumn = view.offset % columns;
    for (int64_t axis : {1, 0}) {
      auto [down, across] = axis ? std::pair(*n, *k) : std::pair(*k, *n);
      if ((down.size == 1 || down.stride == columns) &&
          (across.size == 1 || across.stride == 1) &&
          firstColumn + across.size <= columns)
        windows.push_back({rowAxes, isStack, axis, view.offset / columns,
                           firstColumn, n->size, k->size});
    }
  }
  return windows;
}

static SmallVector<int64_t> getOffsets(const Encoding &weight,
                                       const WeightWindow &window) {
  SmallVector<int64_t> offsets{window.firstRow};
  if (window.rowAxes > 1)
    offsets = delinearize(
        window.firstRow,
        computeStrides(ArrayRef(weight.shape).take_front(window.rowAxes)));
  offsets.push_back(window.firstColumn);
  return offsets;
}

/// Which of the n features each element of the contraction's result is.
static StridedView findFeatures(linalg::LinalgOp op, const GemmLoops &loops,
                                ArrayRef<Axis> weight) {
  SmallVector<Axis> axes(weight);
  int64_t stride = 1;
  for (unsigned loop : llvm::reverse(loops.n)) {
    axes[loop].stride = axes[loop].size == 1 ? 0 : stride;
    stride *= axes[loop].size;
  }
  AffineMap result = op.getIndexingMapsArray().back();
  StridedView features;
  for (unsigned axis : llvm::seq(result.getNumResults()))
    features.axes.push_back(axes[result.getDimPosition(axis)]);
  return features;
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

/// Upstream's fusion may have run since the casts were made.
static void separateProduct(Operation *op) {
  if (auto generic = dyn_cast<linalg::GenericOp>(op))
    splitFactors(generic);
  if (OpOperand *sum =
          isContraction(op) ? findOnlyConsumer(op->getResult(0)) : nullptr)
    splitBias(*sum, [](Value addend) {
      auto bias = getViewRoot(addend).getDefiningOp<CastOp>();
      return bias && bias.getKind() == Kind::Bias;
    });
}

Fusion diecast::fuseGemm(CastOp cast, OpOperand &consumer) {
  separateProduct(consumer.getOwner());
  // If both factors are computed from the weight, it has two readers by now.
  OpOperand *reached = findOnlyConsumer(cast);
  OpOperand &weight = reached ? *reached : *cast->use_begin();
  auto op = dyn_cast<linalg::LinalgOp>(weight.getOwner());
  if (!reached || !op || !isContraction(op) || !op.isDpsInput(&weight) ||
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
  if (!readsEachOnce(activation, view->axes))
    return {nullptr, "it slides over its input, in windows that overlap"};
  SmallVector<Operation *> picks =
      llvm::filter_to_vector(getViewChain(weight.get()), llvm::IsaPred<PickOp>);
  bool isStack = !picks.empty();
  if (isStack && !picksForEachRow(weight, *loops, view->axes))
    return {nullptr, "its experts are not picked one for each row"};
  Encoding stored = cast.getSource().getType().getEncoding();
  SmallVector<WeightWindow> windows =
      findWindows(stored, isStack, *view, *loops);
  if (windows.empty())
    return {nullptr, "its rows are not rows of the stored matrix"};
  WeightWindow *window = llvm::find_if(
      windows, [&](const WeightWindow &it) { return canFuse(stored, it); });
  if (window == windows.end())
    return {nullptr, WeightMatrix::get(stored, windows[0])->scales
                         ? "its scale varies along the contraction"
                         : "its groups of scales are uneven along the rows or "
                           "columns of the matrix that is multiplied"};

  OpBuilder builder(op);
  GemmEpilogue epilogue(op->getResult(0), findFeatures(op, *loops, view->axes),
                        window->n, /*takesBias=*/!isStack);
  AffineMap resultMap = op.getIndexingMapsArray().back();

  // The bias is known only where it is added.
  builder.setInsertionPointAfterValue(epilogue.result);
  SmallVector<OpOperand *> users(
      llvm::make_pointer_range(epilogue.result.getUses()));
  Value input = createGemmInput(builder, activation, *loops, view->axes);
  Value bias = epilogue.createBias(builder);
  Value destination =
      createGemmDestination(builder, input, builder.getIndexAttr(window->n),
                            getElementTypeOrSelf(epilogue.result));
  Operation *fused = FusedGemmOp::create(
      builder, op.getLoc(), destination.getType(), input, cast.getSource(),
      isStack ? picks[0]->getOperand(1) : Value(), bias, destination,
      window->axis, getOffsets(stored, *window), getElementTypeOrSelf(cast),
      epilogue.output);
  Value result = restoreAxes(
      builder, splitColumns(builder, fused->getResult(0), *loops, view->axes),
      llvm::to_vector(llvm::concat<const unsigned>(loops->m, loops->n)),
      resultMap, op->getResult(0).getType());
  for (Operation *later : epilogue.views)
    result = retypeView(builder.clone(*later), result);
  for (OpOperand *user : users)
    user->set(result);
  return {fused, {}};
}
