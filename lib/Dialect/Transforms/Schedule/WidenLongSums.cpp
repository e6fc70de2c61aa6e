// Keeps long sums accurate, by accumulating them in fp64.
//
// The error of an fp32 sum that takes its terms in turn grows with their
// number, and past 2^24 of them it stops changing at all. A wider accumulator
// cures that in any loop order, so it serves every target and thread count.

#include "Schedule/EntryPass.h"

#include "diecast/Dialect/Analysis/Builders.h"
#include "diecast/Dialect/Analysis/Contraction.h"
#include "mlir/Dialect/Math/IR/Math.h"

using namespace mlir;
using namespace diecast;

namespace diecast {
#define GEN_PASS_DEF_WIDENLONGSUMSPASS
#include "diecast/Dialect/Transforms/Passes.h.inc"
} // namespace diecast

/// The most terms that an fp32 accumulator takes. A contraction's is higher: it
/// waits on arithmetic and not on memory, and PyTorch's also sums in fp32.
constexpr int64_t longestSum = 4096;
constexpr int64_t longestContraction = 16384;

static bool mayBeLong(linalg::GenericOp op, OpOperand &init) {
  AffineMap map = op.getMatchingIndexingMap(&init);
  int64_t terms = 1;
  for (auto [loop, size] : llvm::enumerate(op.getStaticLoopRanges())) {
    if (map.isFunctionOfDim(loop))
      continue;
    if (ShapedType::isDynamic(size))
      return true;
    terms *= size;
  }
  return terms > (isContraction(op) ? longestContraction : longestSum);
}

/// Collects the ops that lead from `sum` to `next`, and fails unless they only
/// add to it or choose between sums.
static bool findSteps(Value sum, Value next, SetVector<Operation *> &steps) {
  if (next == sum)
    return true;
  Operation *op = next.getDefiningOp();
  if (!op || op->getBlock() != sum.getParentBlock())
    return false;
  auto leads = [&](unsigned operand) {
    return findSteps(sum, op->getOperand(operand), steps);
  };
  bool adds = steps.contains(op) ||
              (isa<arith::AddFOp>(op) && (leads(0) || leads(1))) ||
              (isa<arith::SubFOp>(op) && leads(0)) ||
              (isa<math::FmaOp>(op) && leads(2)) ||
              (isa<arith::SelectOp>(op) && leads(1) && leads(2));
  if (adds)
    steps.insert(op);
  return adds;
}

static Value createCast(OpBuilder &builder, Value value, Type element) {
  if (element.isF64())
    return builder.createOrFold<arith::ExtFOp>(value.getLoc(), element, value);
  return arith::TruncFOp::create(builder, value.getLoc(), element, value);
}

/// `tensor` in fp32 or fp64, whichever it is not. `shape` has its sizes.
static Value castElements(OpBuilder &builder, Value tensor, Value shape,
                          Type element) {
  Location loc = tensor.getLoc();
  Value empty = createEmptyLike(builder, shape, element);
  if (auto fill = tensor.getDefiningOp<linalg::FillOp>();
      fill && fill.value().getType().isF32())
    return linalg::FillOp::create(
               builder, loc, createCast(builder, fill.value(), element), empty)
        .getResult(0);
  return createElementwise(builder, loc, tensor, empty,
                           [&](OpBuilder &nested, ValueRange values) {
                             return createCast(nested, values[0], element);
                           })
      .getResult(0);
}

static void widen(linalg::GenericOp op, unsigned index) {
  OpOperand *init = op.getDpsInitOperand(index);
  BlockArgument sum = op.getMatchingBlockArgument(init);
  Operation *yield = op.getBody()->getTerminator();
  SetVector<Operation *> steps;
  if (!sum.getType().isF32() || !mayBeLong(op, *init) ||
      !findSteps(sum, yield->getOperand(index), steps) || steps.empty())
    return;
  SetVector<Value> sums;
  sums.insert(sum);
  for (Operation *step : steps)
    sums.insert(step->getResult(0));
  // Where something else reads the running sum, its roundings are a result.
  for (Value value : sums)
    for (OpOperand &use : value.getUses())
      if (!steps.contains(use.getOwner()) &&
          &use != &yield->getOpOperand(index))
        return;

  OpBuilder builder(op);
  Type f64 = builder.getF64Type();
  Value shape = init->get();
  if (auto fill = shape.getDefiningOp<linalg::FillOp>())
    shape = fill.output();
  setDestination(op, index, castElements(builder, init->get(), shape, f64));
  for (Operation *step : steps) {
    builder.setInsertionPoint(step);
    for (OpOperand &term : step->getOpOperands())
      if (term.get().getType().isF32() && !sums.contains(term.get()))
        term.set(createCast(builder, term.get(), f64));
    step->getResult(0).setType(f64);
  }
  builder.setInsertionPointAfter(op);
  Value result = op.getResult(index);
  Value rounded = castElements(builder, result, shape, builder.getF32Type());
  result.replaceAllUsesExcept(rounded, rounded.getDefiningOp());
}

namespace {

struct WidenLongSumsPass
    : EntryPass<diecast::impl::WidenLongSumsPassBase<WidenLongSumsPass>> {
  LogicalResult run(func::FuncOp entry) override {
    entry.walk([](linalg::GenericOp op) {
      for (unsigned index : llvm::seq(op.getNumResults()))
        widen(op, index);
    });
    return success();
  }
};

} // namespace
