// Hands matrix products of plain tensors to the tuned kernels.

#include "Dialect/Transforms/ScheduleSteps.h"

#include "Dialect/Transforms/Contraction.h"
#include "Dialect/Transforms/GemmForm.h"
#include "Dialect/Transforms/Views.h"
#include "diecast/Dialect/IR/Dialect.h"

using namespace mlir;
using namespace diecast;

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

static void formMatmul(linalg::LinalgOp op) {
  Operand lhs = getOperand(op, 0);
  Operand rhs = getOperand(op, 1);
  AffineMap result = op.getIndexingMapsArray()[2];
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
  if (n.size() != 1 && m.size() == 1) {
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
  Value a = orderAxes(builder, lhs.value, lhs.map, join(m, k));
  Value b =
      orderAxes(builder, rhs.value, rhs.map, axis ? join(n, k) : join(k, n));
  Value destination = createGemmDestination(
      builder, a,
      tensor::getMixedSize(builder, loc, rhs.value, getPosition(n[0])),
      getElementTypeOrSelf(op->getResult(0)));
  Value product =
      restoreAxes(builder,
                  MatmulOp::create(builder, loc, destination.getType(), a, b,
                                   destination, axis),
                  join(m, n), op);
  op->replaceAllUsesWith(ValueRange(product));
  op->erase();
}

void diecast::formMatmuls(func::FuncOp entry) {
  for (auto op : llvm::to_vector(entry.getOps<linalg::LinalgOp>()))
    if (isContraction(op) && isZeroOrUndefined(op.getDpsInits()[0]))
      formMatmul(op);
}
