// Recognises contractions, and the ops that finish their sums.

#include "Dialect/Transforms/Contraction.h"

#include "Dialect/Transforms/Views.h"
#include "diecast/Dialect/IR/Dialect.h"
#include "mlir/IR/Matchers.h"

using namespace mlir;
using namespace diecast;

static Value skipCast(Value value) {
  Operation *op = value.getDefiningOp();
  return isa_and_present<arith::ExtFOp, arith::TruncFOp>(op) ? op->getOperand(0)
                                                             : value;
}

static Value skipWidening(Value value) {
  auto widening = value.getDefiningOp<arith::ExtFOp>();
  return widening ? widening.getIn() : value;
}

static bool areEither(Value a, Value b, Value first, Value second) {
  return (a == first && b == second) || (a == second && b == first);
}

bool diecast::isContraction(Operation *op) {
  auto linalgOp = dyn_cast_if_present<linalg::LinalgOp>(op);
  if (!linalgOp || linalgOp.getNumDpsInputs() != 2 ||
      linalgOp.getNumDpsInits() != 1 || linalgOp.getNumReductionLoops() == 0)
    return false;
  for (Type type : op->getOperandTypes())
    if (!isa<RankedTensorType>(type) || !hasPlainFloats(type))
      return false;
  Block &body = *linalgOp.getBlock();
  auto add = body.getTerminator()->getOperand(0).getDefiningOp<arith::AddFOp>();
  if (!add || !llvm::is_contained(add->getOperands(), body.getArgument(2)))
    return false;
  Value product = add->getOperand(add.getLhs() == body.getArgument(2));
  auto multiply = skipCast(product).getDefiningOp<arith::MulFOp>();
  return multiply &&
         areEither(skipCast(multiply.getLhs()), skipCast(multiply.getRhs()),
                   body.getArgument(0), body.getArgument(1));
}

bool diecast::isZeroOrUndefined(Value value) {
  if (auto fill = value.getDefiningOp<linalg::FillOp>())
    value = fill.value();
  return value.getDefiningOp<tensor::EmptyOp>() ||
         matchPattern(value, m_AnyZeroFloat());
}

OpOperand *diecast::getOtherAddend(OpOperand &sum) {
  auto op = dyn_cast<linalg::LinalgOp>(sum.getOwner());
  if (!op || op.getNumDpsInputs() != 2 || op.getNumDpsInits() != 1 ||
      !op.isDpsInput(&sum) || !op.isAllParallelLoops() ||
      !op.getIndexingMapsArray().back().isIdentity() ||
      op.getShape(&sum) != op.getShape(op.getDpsInitOperand(0)) ||
      !llvm::all_of(op->getOperandTypes(), hasPlainFloats))
    return nullptr;
  // Some front ends index an axis of size 1 with a constant.
  for (auto [axis, index] :
       llvm::enumerate(op.getMatchingIndexingMap(&sum).getResults()))
    if (index != getAffineDimExpr(axis, op.getContext()) &&
        op.getShape(&sum)[axis] != 1)
      return nullptr;
  Block &body = *op.getBlock();
  auto add = skipCast(body.getTerminator()->getOperand(0))
                 .getDefiningOp<arith::AddFOp>();
  if (!add || !areEither(skipWidening(add.getLhs()), skipWidening(add.getRhs()),
                         body.getArgument(0), body.getArgument(1)))
    return nullptr;
  return op.getDpsInputOperand(1 - sum.getOperandNumber());
}

/// Whether a view keeps every element exactly once.
static bool keepsElements(Operation *view) {
  auto copy = dyn_cast<linalg::LinalgOp>(view);
  return copy ? copy.getIndexingMapsArray()[0].getNumResults() ==
                    copy.getNumLoops()
              : isReshape(view);
}

Tail diecast::findTail(linalg::LinalgOp contraction,
                       function_ref<bool(Value)> isBias) {
  Tail tail{{}, nullptr, contraction->getResult(0)};
  if (isBias(contraction.getDpsInits()[0]))
    tail.bias = contraction.getDpsInitOperand(0);
  Type operandType = getElementTypeOrSelf(contraction->getOperand(0));

  SmallVector<Operation *> ops;
  Value value = tail.result;
  while (value.hasOneUse()) {
    OpOperand &use = *value.use_begin();
    Operation *op = use.getOwner();
    OpOperand *addend = tail.bias ? nullptr : getOtherAddend(use);
    bool addsBias = addend && isBias(addend->get());
    if (op->getBlock() != contraction->getBlock() ||
        (!addsBias && !(feedsView(use) && keepsElements(op))))
      break;
    // Any other cast is the model's own.
    bool narrows =
        getElementTypeOrSelf(value) != getElementTypeOrSelf(op->getResult(0));
    if (narrows && (!getElementTypeOrSelf(value).isF32() ||
                    getElementTypeOrSelf(op->getResult(0)) != operandType))
      break;
    ops.push_back(op);
    value = op->getResult(0);
    if (addsBias || narrows)
      tail = {ops, addsBias ? addend : tail.bias, value};
  }
  return tail;
}
