// Hands matrix products of plain tensors to the tuned kernels.

#include "Schedule/EntryPass.h"

#include "Fuse/GemmForm.h"
#include "diecast/Dialect/Analysis/Builders.h"
#include "diecast/Dialect/Analysis/Contraction.h"
#include "diecast/Dialect/Analysis/Views.h"
#include "diecast/Dialect/IR/Dialect.h"

using namespace mlir;
using namespace diecast;

namespace diecast {
#define GEN_PASS_DEF_FORMMATMULSPASS
#include "diecast/Dialect/Transforms/Passes.h.inc"
} // namespace diecast

namespace {

/// A tensor, and how the contraction's loops index it.
struct Operand {
  Value value;
  AffineMap map;
};

} // namespace

/// Looks through transposes and broadcasts, which the kernels need no copy for.
static Operand getOperand(linalg::LinalgOp op, unsigned index) {
  Operand operand{op->getOperand(index), op.getIndexingMapsArray()[index]};
  while (auto copy = operand.value.getDefiningOp<linalg::LinalgOp>()) {
    SmallVector<AffineMap> maps = copy.getIndexingMapsArray();
    if (!getViewSource(copy) || isConversion(copy) ||
        !maps[0].isProjectedPermutation())
      break;
    operand = {
        copy->getOperand(0),
        maps[0].compose(inversePermutation(maps[1])).compose(operand.map)};
  }
  return operand;
}

/// Follows a gradient through the transposes and the one rounding that the
/// product can do itself, so that it is written straight into its slot.
static Operand followToSlot(Operand result) {
  while (result.value.hasOneUse() && feedsView(*result.value.use_begin())) {
    Operation *view = *result.value.user_begin();
    auto copy = dyn_cast<linalg::LinalgOp>(view);
    if ((copy ? !copy.getIndexingMapsArray()[0].isPermutation()
              : !isa<RoundOp>(view)) ||
        (isConversion(view) && !getElementTypeOrSelf(result.value).isF32()))
      break;
    if (copy) {
      SmallVector<AffineMap> maps = copy.getIndexingMapsArray();
      result.map =
          maps[1].compose(inversePermutation(maps[0])).compose(result.map);
    }
    result.value = view->getResult(0);
  }
  return result;
}

static bool isGradient(Value value) {
  OpOperand *consumer = findOnlyConsumer(value);
  return consumer && isa<ReduceStartOp>(consumer->getOwner());
}

/// `value` as it was before its last rounding, if others read that too. If they
/// do not, its producer might as well write it narrow.
static Value skipRounding(OpBuilder &builder, Value value) {
  Operation *op = value.getDefiningOp();
  if (auto round = dyn_cast_or_null<RoundOp>(op))
    return round.getSource().hasOneUse() ? value : round.getSource();
  if (!op || !isReshape(op))
    return value;
  Value source = skipRounding(builder, op->getOperand(0));
  return source == op->getOperand(0) ? value
                                     : retypeView(builder.clone(*op), source);
}

/// For operands that both have the contraction before their last axis.
static Value createTransposedMatmul(OpBuilder &builder, Location loc, Value lhs,
                                    Value rhs, Type element) {
  Type compute = getElementTypeOrSelf(lhs);
  SmallVector<OpFoldResult> sizes = tensor::getMixedSizes(builder, loc, rhs);
  sizes.end()[-2] = tensor::getMixedSize(builder, loc, lhs, sizes.size() - 1);
  Value destination = tensor::EmptyOp::create(builder, loc, sizes, element);
  lhs = skipRounding(builder, lhs);
  rhs = skipRounding(builder, rhs);
  return TransposedMatmulOp::create(builder, loc, destination.getType(), lhs,
                                    rhs, destination, compute);
}

static void formMatmul(linalg::LinalgOp op, bool mayTranspose) {
  Operand lhs = getOperand(op, 0);
  Operand rhs = getOperand(op, 1);
  Operand product{op->getResult(0), op.getIndexingMapsArray()[2]};
  bool fillsSlot = isGradient(product.value);
  if (fillsSlot)
    product = followToSlot(product);
  AffineMap result = product.map;
  for (AffineMap map : {lhs.map, rhs.map, result})
    if (!map.isProjectedPermutation())
      return;
  SmallVector<unsigned> batch, m, n, k;
  for (unsigned loop : llvm::seq(op.getNumLoops())) {
    bool inLhs = lhs.map.isFunctionOfDim(loop);
    bool inRhs = rhs.map.isFunctionOfDim(loop);
    if (result.isFunctionOfDim(loop) ? !inLhs && !inRhs : !inLhs || !inRhs)
      return;
    if (!result.isFunctionOfDim(loop))
      k.push_back(loop);
    else
      (inLhs && inRhs ? batch : inLhs ? m : n).push_back(loop);
  }
  if (m.size() == 1 &&
      (n.size() != 1 ||
       (fillsSlot &&
        result.getDimPosition(result.getNumResults() - 1) == m[0]))) {
    std::swap(lhs, rhs);
    std::swap(m, n);
  }
  if (k.size() != 1 || n.size() != 1 ||
      getElementTypeOrSelf(lhs.value) != getElementTypeOrSelf(rhs.value))
    return;

  auto getPosition = [&](unsigned loop) {
    return *rhs.map.getResultPosition(getAffineDimExpr(loop, op.getContext()));
  };
  int64_t axis = getPosition(k[0]) > getPosition(n[0]);
  auto join = [&](ArrayRef<unsigned> middle, ArrayRef<unsigned> last) {
    return llvm::to_vector(llvm::concat<const unsigned>(batch, middle, last));
  };
  OpBuilder builder(op);
  Location loc = op.getLoc();
  Type element = getElementTypeOrSelf(product.value);
  Value b =
      orderAxes(builder, rhs.value, rhs.map, axis ? join(n, k) : join(k, n));
  Value sums;
  if (mayTranspose && axis == 0 && m.size() == 1 &&
      lhs.map.getDimPosition(lhs.map.getNumResults() - 1) == m[0]) {
    Value a = orderAxes(builder, lhs.value, lhs.map, join(k, m));
    sums = createTransposedMatmul(builder, loc, a, b, element);
  } else {
    Value a = orderAxes(builder, lhs.value, lhs.map, join(m, k));
    Value destination = createGemmDestination(
        builder, a,
        tensor::getMixedSize(builder, loc, rhs.value, getPosition(n[0])),
        element);
    sums = MatmulOp::create(builder, loc, destination.getType(), a, b,
                            destination, axis);
  }
  product.value.replaceAllUsesWith(
      restoreAxes(builder, sums, join(m, n), result, product.value.getType()));
  for (Operation *view : llvm::reverse(getViewChain(product.value)))
    view->erase();
  op->erase();
}

namespace {

struct FormMatmulsPass
    : EntryPass<diecast::impl::FormMatmulsPassBase<FormMatmulsPass>> {
  using EntryPass::EntryPass;

  LogicalResult run(func::FuncOp entry) override {
    // Only a function with gradients gets transposed products.
    bool mayTranspose = transposed && !entry.getOps<ReduceStartOp>().empty();
    for (auto op : llvm::filter_to_vector(entry.getOps<linalg::LinalgOp>(),
                                          isContraction))
      if (startsFromZero(op))
        formMatmul(op, mayTranspose);
    return success();
  }
};

} // namespace
