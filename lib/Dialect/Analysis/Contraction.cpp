// Recognises contractions, and the ops that finish their sums.

#include "diecast/Dialect/Analysis/Contraction.h"

#include "diecast/Dialect/Analysis/Builders.h"
#include "diecast/Dialect/Analysis/HostOps.h"
#include "diecast/Dialect/Analysis/Views.h"
#include "diecast/Dialect/IR/Dialect.h"
#include "diecast/Dialect/IR/Interfaces.h"
#include "mlir/IR/Matchers.h"

using namespace mlir;
using namespace diecast;

static Value skipCast(Value value) {
  Operation *op = value.getDefiningOp();
  return isa_and_present<arith::ExtFOp, arith::TruncFOp>(op) ? op->getOperand(0)
                                                             : value;
}

Value diecast::skipWidening(Value value) {
  auto widening = value.getDefiningOp<arith::ExtFOp>();
  return widening ? widening.getIn() : value;
}

static bool areEither(Value a, Value b, Value first, Value second) {
  return (a == first && b == second) || (a == second && b == first);
}

Operation *diecast::findSummedProduct(linalg::LinalgOp op) {
  if (op.getNumDpsInits() != 1 || op.getNumReductionLoops() == 0 ||
      !isa<RankedTensorType>(op.getDpsInits()[0].getType()) ||
      !hasPlainFloats(op.getDpsInits()[0].getType()) || isLeftToHost(op))
    return nullptr;
  Block &body = *op.getBlock();
  Value sum = body.getArguments().back();
  Operation *last = body.getTerminator()->getOperand(0).getDefiningOp();
  if (isa_and_present<math::FmaOp>(last) && last->getOperand(2) == sum)
    return last;
  if (!isa_and_present<arith::AddFOp>(last) ||
      !llvm::is_contained(last->getOperands(), sum))
    return nullptr;
  return skipCast(last->getOperand(last->getOperand(0) == sum))
      .getDefiningOp<arith::MulFOp>();
}

bool diecast::isContraction(Operation *op) {
  auto linalgOp = dyn_cast_if_present<linalg::LinalgOp>(op);
  if (!linalgOp || linalgOp.getNumDpsInputs() != 2)
    return false;
  for (Type type : op->getOperandTypes())
    if (!isa<RankedTensorType>(type) || !hasPlainFloats(type))
      return false;
  Block &body = *linalgOp.getBlock();
  Operation *multiply = findSummedProduct(linalgOp);
  return multiply && areEither(skipWidening(multiply->getOperand(0)),
                               skipWidening(multiply->getOperand(1)),
                               body.getArgument(0), body.getArgument(1));
}

SetVector<Operation *> diecast::findSources(ValueRange values) {
  SetVector<Operation *> sources;
  auto visit = [&](ValueRange operands) {
    for (Value value : operands)
      if (isa<TensorType>(value.getType()) && value.getDefiningOp())
        sources.insert(value.getDefiningOp());
  };
  visit(values);
  for (size_t next = 0; next < sources.size(); ++next)
    if (!isContraction(sources[next]))
      sources[next]->walk([&](Operation *op) { visit(op->getOperands()); });
  return sources;
}

Value diecast::getFillValue(linalg::LinalgOp op) {
  if (auto fill = dyn_cast<linalg::FillOp>(*op))
    return fill.value();
  auto generic = dyn_cast<linalg::GenericOp>(*op);
  return generic && op.getIndexingMapsArray().back().isPermutation()
             ? linalg::isaFillOpInterface(generic).value_or(Value())
             : Value();
}

Value diecast::skipFill(Value value) {
  for (Operation *view : llvm::reverse(getViewChain(value))) {
    if (isConversion(view) || isa<PickOp>(view))
      return value;
    value = view->getOperand(0);
  }
  auto op = value.getDefiningOp<linalg::LinalgOp>();
  Value scalar = op ? getFillValue(op) : nullptr;
  // A fill may convert its scalar, which leaves only a zero surely as it is.
  return scalar && (scalar.getType() == getElementTypeOrSelf(value) ||
                    matchPattern(scalar, m_AnyZeroFloat()))
             ? scalar
             : value;
}

bool diecast::isZeroOrUndefined(Value value) {
  value = skipFill(value);
  return value.getDefiningOp<tensor::EmptyOp>() ||
         matchPattern(value, m_AnyZeroFloat());
}

bool diecast::startsFromZero(linalg::LinalgOp op) {
  return isZeroOrUndefined(op.getDpsInits()[0]);
}

void diecast::setContractionOperands(linalg::LinalgOp op, Value lhs,
                                     Value rhs) {
  OpBuilder builder(op);
  Type f32 = builder.getF32Type();
  Block &body = *op.getBlock();
  body.clear();
  Value shape = op.getDpsInits()[0];
  if (auto fill = shape.getDefiningOp<linalg::FillOp>())
    shape = fill.output();
  setDestination(op, 0,
                 createZeros(builder, createEmptyLike(builder, shape, f32)));

  builder.setInsertionPointToStart(&body);
  SmallVector<Value> factors;
  for (auto [index, operand] : llvm::enumerate(std::array{lhs, rhs})) {
    op->setOperand(index, operand);
    Value factor = body.getArgument(index);
    factor.setType(getElementTypeOrSelf(operand));
    factors.push_back(
        factor.getType() == f32
            ? factor
            : arith::ExtFOp::create(builder, op.getLoc(), f32, factor));
  }
  Value product =
      arith::MulFOp::create(builder, op.getLoc(), factors[0], factors[1]);
  Value sum =
      arith::AddFOp::create(builder, op.getLoc(), body.getArgument(2), product);
  linalg::YieldOp::create(builder, op.getLoc(), sum);
}

OpOperand *diecast::getOtherAddend(OpOperand &sum) {
  auto op = dyn_cast<linalg::LinalgOp>(sum.getOwner());
  if (!op || op.getNumDpsInputs() != 2 || op.getNumDpsInits() != 1 ||
      !op.isDpsInput(&sum) || !op.isAllParallelLoops() ||
      !op.getIndexingMapsArray().back().isIdentity() ||
      op.getShape(&sum) != op.getShape(op.getDpsInitOperand(0)) ||
      !llvm::all_of(op->getOperandTypes(), hasPlainFloats) || isLeftToHost(op))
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

Tail diecast::findTail(linalg::LinalgOp contraction,
                       function_ref<bool(Value)> isBias) {
  Tail tail{{}, nullptr, contraction->getResult(0)};
  Type operandType = getElementTypeOrSelf(contraction->getOperand(0));

  SmallVector<Operation *> ops;
  Value value = tail.result;
  while (value.hasOneUse()) {
    OpOperand &use = *value.use_begin();
    Operation *op = use.getOwner();
    OpOperand *addend = tail.bias ? nullptr : getOtherAddend(use);
    bool addsBias = addend && isBias(addend->get());
    if (op->getBlock() != contraction->getBlock() ||
        (!addsBias &&
         !(feedsView(use) && cast<ViewOpInterface>(op).keepsElements())))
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
