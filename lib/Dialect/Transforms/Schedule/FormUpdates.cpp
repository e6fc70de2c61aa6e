// Finds the updates of states that can work in place.

#include "Schedule/EntryPass.h"

#include "diecast/Dialect/Analysis/Builders.h"
#include "diecast/Dialect/Analysis/Program.h"
#include "diecast/Dialect/Analysis/Sizes.h"
#include "diecast/Dialect/IR/Dialect.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"

using namespace mlir;
using namespace diecast;

namespace diecast {
#define GEN_PASS_DEF_FORMUPDATESPASS
#include "diecast/Dialect/Transforms/Passes.h.inc"
} // namespace diecast

/// `size`, and the values that every run asserts are equal to it.
static SmallVector<Value> findEquals(Value size) {
  auto isAlwaysAsserted = [](Operation *user) {
    return isa<cf::AssertOp>(user) && isa<func::FuncOp>(user->getParentOp());
  };
  SmallVector<Value> equals{size};
  for (Operation *user : size.getUsers())
    if (auto compare = dyn_cast<arith::CmpIOp>(user);
        compare && compare.getPredicate() == arith::CmpIPredicate::eq &&
        llvm::any_of(compare->getUsers(), isAlwaysAsserted))
      llvm::append_range(equals, compare->getOperands());
  return equals;
}

static bool spans(tensor::InsertSliceOp op, int64_t axis) {
  if (!isZeroInteger(op.getMixedOffsets()[axis]))
    return false;
  OpFoldResult size = op.getMixedSizes()[axis];
  if (std::optional<int64_t> constant = getConstantIntValue(size))
    return *constant == op.getType().getDimSize(axis);
  return llvm::any_of(findEquals(cast<Value>(size)), [&](Value equal) {
    auto dim = equal.getDefiningOp<tensor::DimOp>();
    return dim && dim.getSource() == op.getDest() &&
           dim.getConstantIndex() == axis;
  });
}

static void formUpdate(tensor::InsertSliceOp op, const SizeAnalysis &sizes) {
  auto partial =
      llvm::filter_to_vector(llvm::seq(op.getType().getRank()),
                             [&](int64_t axis) { return !spans(op, axis); });
  if (partial.size() != 1 || !op.hasUnitStride() || op.getDroppedDims().any())
    return;
  // The step is planned before a run, so its offset cannot come from data.
  OpFoldResult start = op.getMixedOffsets()[partial[0]];
  if (auto value = dyn_cast<Value>(start); value && !sizes.isSize(value))
    return;
  OpBuilder builder(op);
  Value offset = getValueOrCreateConstantIndexOp(builder, op.getLoc(), start);
  op.replaceAllUsesWith(UpdateOp::create(builder, op.getLoc(), op.getSource(),
                                         op.getDest(), offset, partial[0])
                            .getResult());
  op.erase();
}

namespace {

struct FormUpdatesPass
    : EntryPass<diecast::impl::FormUpdatesPassBase<FormUpdatesPass>> {
  LogicalResult run(func::FuncOp entry) override {
    SizeAnalysis sizes(entry.front());
    for (OpOperand &result : entry.front().getTerminator()->getOpOperands())
      if (auto op = result.get().getDefiningOp<tensor::InsertSliceOp>();
          op && getStateName(entry, result.getOperandNumber()) &&
          isa<BlockArgument>(op.getDest()))
        formUpdate(op, sizes);
    return success();
  }
};

} // namespace
