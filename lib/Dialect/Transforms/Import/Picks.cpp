// Between the loops that pick matrices from a stack, and diecast.pick.

#include "diecast/Dialect/Transforms/Import/Picks.h"

#include "diecast/Dialect/Analysis/Builders.h"
#include "diecast/Dialect/Analysis/Contraction.h"
#include "diecast/Dialect/Analysis/Views.h"
#include "diecast/Dialect/IR/Dialect.h"

using namespace mlir;
using namespace diecast;

static bool isLoopIndex(Value value, unsigned loop) {
  auto index = value.getDefiningOp<linalg::IndexOp>();
  return index && index.getDim() == loop;
}

/// The stack, if `op` is result[i, a, b] = stack[numbers[i], a, b].
static Value getPickedStack(linalg::GenericOp op) {
  if (op.getNumLoops() != 3 || op.getNumDpsInputs() != 1 ||
      op.getNumResults() != 1 || !op.getIndexingMapsArray()[1].isIdentity() ||
      op.getIndexingMapsArray()[0].getResults() !=
          ArrayRef(getAffineDimExpr(0, op.getContext())) ||
      !getElementTypeOrSelf(op->getOperand(0)).isSignlessInteger(64) ||
      !isMemoryEffectFree(op))
    return {};
  auto read = op.getBody()
                  ->getTerminator()
                  ->getOperand(0)
                  .getDefiningOp<tensor::ExtractOp>();
  if (!read || read.getIndices().size() != 3)
    return {};
  auto number = read.getIndices()[0].getDefiningOp<arith::IndexCastOp>();
  auto stack = read.getTensor().getType();
  auto result = cast<ShapedType>(op.getResult(0).getType());
  if (!number || number.getIn() != op.getBody()->getArgument(0) ||
      !isLoopIndex(read.getIndices()[1], 1) ||
      !isLoopIndex(read.getIndices()[2], 2) || !stack.hasStaticShape() ||
      stack.getShape().drop_front() != result.getShape().drop_front())
    return {};
  return read.getTensor();
}

/// There are two in a training step: the forward one, and dX.
static bool feedsOnlyContractions(Value value) {
  return !value.use_empty() &&
         llvm::all_of(value.getUses(), [](OpOperand &use) {
           return feedsView(use)
                      ? feedsOnlyContractions(use.getOwner()->getResult(0))
                      : isContraction(use.getOwner()) &&
                            use.getOperandNumber() <= 1;
         });
}

void diecast::formPicks(func::FuncOp entry) {
  for (auto op :
       llvm::make_early_inc_range(entry.getOps<linalg::GenericOp>())) {
    Value stack = getPickedStack(op);
    if (!stack || !viewsParameter(stack) ||
        stack.getParentBlock() != op->getBlock() ||
        !feedsOnlyContractions(op.getResult(0)))
      continue;
    OpBuilder builder(op);
    auto type = cast<RankedTensorType>(op.getResult(0).getType());
    // A count that the result claims must still be checked once the pick has
    // fused.
    Value numbers = castTensor(
        builder, op->getOperand(0),
        type.clone(type.getShape().take_front(), builder.getI64Type()));
    auto pick = PickOp::create(builder, op.getLoc(), type, stack, numbers);
    copyAnnotations(op, pick);
    op->replaceAllUsesWith(pick);
    op.erase();
  }
}

void diecast::expandPicks(func::FuncOp entry) {
  entry.walk([](PickOp pick) {
    ImplicitLocOpBuilder b(pick.getLoc(), pick);
    SmallVector<Value> sizes;
    if (pick.getType().isDynamicDim(0))
      sizes.push_back(tensor::DimOp::create(b, pick.getNumbers(), 0));
    AffineMap identity = b.getMultiDimIdentityMap(3);
    auto generic = linalg::GenericOp::create(
        b, pick.getType(), Value(pick.getNumbers()),
        Value(tensor::EmptyOp::create(b, pick.getType(), sizes)),
        ArrayRef{identity.getMajorSubMap(1), identity},
        SmallVector<utils::IteratorType>(3, utils::IteratorType::parallel),
        [&](OpBuilder &nested, Location loc, ValueRange arguments) {
          Value position[] = {arith::IndexCastOp::create(
                                  nested, loc, b.getIndexType(), arguments[0]),
                              linalg::IndexOp::create(nested, loc, 1),
                              linalg::IndexOp::create(nested, loc, 2)};
          Value element =
              tensor::ExtractOp::create(nested, loc, pick.getStack(), position);
          linalg::YieldOp::create(nested, loc, element);
        });
    copyAnnotations(pick, generic);
    pick->replaceAllUsesWith(generic);
    pick.erase();
  });
}
