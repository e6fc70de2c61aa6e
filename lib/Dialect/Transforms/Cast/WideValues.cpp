// Keeps values in fp32 where a policy makes them wider than the graph.

#include "Cast/WideValues.h"

#include "diecast/Dialect/Analysis/Builders.h"
#include "diecast/Dialect/Analysis/Contraction.h"
#include "diecast/Dialect/Analysis/HostOps.h"
#include "diecast/Dialect/Analysis/Program.h"
#include "diecast/Dialect/Analysis/Views.h"
#include "diecast/Dialect/IR/Dialect.h"
#include "diecast/Dialect/IR/Interfaces.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"

using namespace mlir;
using namespace diecast;

static bool isNarrow(Value value) {
  return isa<BFloat16Type, Float16Type>(getElementTypeOrSelf(value));
}

/// Whether `op` only moves the values of its tensor operands.
static bool rearranges(Operation *op) {
  return (getViewSource(op) && !isConversion(op) &&
          !isa<linalg::LinalgOp>(op)) ||
         isa<tensor::ExtractSliceOp, tensor::InsertSliceOp, tensor::InsertOp,
             tensor::ConcatOp, tensor::PadOp>(op);
}

/// Narrowing the fp32 accumulator of a reduction is part of that reduction.
static bool isExplicitCast(Operation *op) {
  if (!getViewSource(op) || !isConversion(op))
    return false;
  Value source = op->getOperand(0);
  auto producer = source.getDefiningOp<linalg::LinalgOp>();
  return isNarrow(source) || !producer || producer.getNumReductionLoops() == 0;
}

Value WideValues::toGraph(OpBuilder &builder, Value value, Type element,
                          Reach reach) {
  if (getElementTypeOrSelf(value) == element)
    return value;
  if (isNarrow(value))
    return convert(builder, value, element);
  // Not folded, so that the key stands for this value alone.
  Value narrow =
      RoundOp::create(builder, value.getLoc(), value.getType(), value);
  setElementType(narrow, element);
  wide[narrow] = {value, reach};
  return narrow;
}

const WideValues::Wide *WideValues::find(Value value, bool inMath) const {
  auto found = wide.find(value);
  if (found == wide.end() || (found->second.reach == Reach::Math && !inMath))
    return nullptr;
  return &found->second;
}

Value WideValues::getContractionOperand(Value value) const {
  const Wide *found = find(value, /*inMath=*/false);
  return found ? found->value : value;
}

Value WideValues::widen(OpBuilder &builder, Value value, bool inMath) const {
  if (const Wide *found = find(value, inMath))
    return found->value;
  if (value.getDefiningOp<tensor::EmptyOp>())
    return createEmptyLike(builder, value, builder.getF32Type());
  return convert(builder, value, builder.getF32Type());
}

/// Makes `value` fp32, and gives its users its rounding to `narrow`.
void WideValues::retype(OpBuilder &builder, Value value, Type narrow,
                        std::optional<Reach> reach) {
  OpBuilder::InsertionGuard guard(builder);
  builder.setInsertionPointAfterValue(value);
  setElementType(value, builder.getF32Type());
  Value rounded = toGraph(builder, value, narrow, reach.value_or(Reach{}));
  value.replaceAllUsesExcept(rounded, rounded.getDefiningOp());
  if (!reach)
    wide.erase(rounded);
}

void WideValues::widenRearrangement(Operation *op, Reach reach) {
  OpBuilder builder(op);
  for (OpOperand &operand : op->getOpOperands())
    if (isNarrow(operand.get()))
      operand.set(widen(builder, operand.get(), reach == Reach::Math));
  if (auto pad = dyn_cast<tensor::PadOp>(op)) {
    Operation *yield = pad.getBody()->getTerminator();
    OpBuilder atYield(yield);
    yield->setOperand(
        0, widen(atYield, yield->getOperand(0), reach == Reach::Math));
  }
  Value result = op->getResult(0);
  retype(builder, result, getElementTypeOrSelf(result), reach);
  if (getViewSource(op))
    cast<ViewOpInterface>(op).updateDType();
}

void WideValues::widenScalar(Operation *op, bool inMath,
                             std::optional<Reach> reach) {
  bool isReached = llvm::any_of(
      op->getOperands(), [&](Value operand) { return find(operand, inMath); });
  if (op->getNumResults() != 1 || op->getNumOperands() == 0 ||
      !(isReached || inMath) || isLeftToHost(op))
    return;
  OpBuilder builder(op);
  Value source = op->getOperand(0);
  Value result = op->getResult(0);
  if (isa<arith::TruncFOp>(op)) {
    if (!inMath || !isNarrow(result))
      return;
    if (source.getType().isF64())
      source = arith::TruncFOp::create(builder, op->getLoc(),
                                       builder.getF32Type(), source);
    result.replaceAllUsesWith(
        toGraph(builder, source, result.getType(), Reach::Math));
    return;
  }
  if (isa<arith::ExtFOp>(op) && result.getType().isF32()) {
    if (isReached)
      result.replaceAllUsesWith(widen(builder, source, inMath));
    return;
  }
  bool computes = isa_and_present<arith::ArithDialect, math::MathDialect>(
                      op->getDialect()) &&
                  !isa<arith::BitcastOp>(op);
  if (!computes && !(isa<tensor::ExtractOp>(op) && isReached))
    return;
  for (OpOperand &operand : op->getOpOperands())
    if (isNarrow(operand.get()))
      operand.set(widen(builder, operand.get(), inMath));
  if (isNarrow(result))
    retype(builder, result, result.getType(), reach);
}

void WideValues::widenGeneric(linalg::GenericOp op, bool inMath,
                              std::optional<Reach> reach) {
  OpBuilder builder(op);
  bool isCast = isExplicitCast(op);
  SmallVector<Operation *> scalars;
  op.getBody()->walk([&](Operation *scalar) { scalars.push_back(scalar); });

  // An accumulator must be as wide as what is added to it.
  for (OpOperand &operand : op->getOpOperands()) {
    bool accumulates =
        op.isDpsInit(&operand) && op.payloadUsesValueFromOperand(&operand);
    if (!isNarrow(operand.get()) ||
        !(accumulates ||
          (op.isDpsInput(&operand) && find(operand.get(), inMath))))
      continue;
    BlockArgument element = op.getMatchingBlockArgument(&operand);
    operand.set(widen(builder, operand.get(), inMath));
    retype(builder, element, element.getType(), Reach::Consumer);
  }
  // Unless the op is a cast, narrowing its result is the op's own rounding,
  // which a promoted op does not have. Any other narrowing is explicit.
  bool isPromoted = reach && !isCast;
  for (Operation *scalar : scalars) {
    bool isExplicit =
        isa<arith::TruncFOp>(scalar) &&
        !llvm::all_of(scalar->getUsers(), llvm::IsaPred<linalg::YieldOp>);
    widenScalar(scalar, inMath || (isPromoted && !isExplicit), Reach::Consumer);
  }

  Operation *yield = op.getBody()->getTerminator();
  for (auto [index, init] : llvm::enumerate(op.getDpsInitsMutable())) {
    Value result = op.getResult(index);
    Value element = yield->getOperand(index);
    // A softmax or a norm is several generics, with fp32 tensors between them.
    if (isPromoted && reach >= Reach::Inside &&
        getElementTypeOrSelf(result).isF32())
      promote(result, *reach);
    if (!isNarrow(result) ||
        (isNarrow(init.get()) && !find(element, /*inMath=*/true)))
      continue;
    Type narrow = getElementTypeOrSelf(result);
    OpBuilder atYield(yield);
    yield->setOperand(index, widen(atYield, element, /*inMath=*/true));
    setDestination(op, index, widen(builder, init.get(), inMath));
    retype(builder, result, narrow, reach);
  }
}

/// A state keeps its dtype, so what goes into it is rounded.
static bool givesState(Operation *op) {
  return llvm::any_of(op->getUses(), [](OpOperand &use) {
    auto end = dyn_cast<func::ReturnOp>(use.getOwner());
    return end && getStateName(end.getParentOp(), use.getOperandNumber());
  });
}

void WideValues::visit(Operation *op, bool inMath) {
  if ((rearranges(op) && givesState(op)) ||
      (isLeftToHost(op) && !isa<func::ReturnOp>(op)))
    return;
  bool onlyMoves = rearranges(op) || (getViewSource(op) && !isConversion(op));
  std::optional<Reach> widest;
  op->walk([&](Operation *nested) {
    for (Value operand : nested->getOperands())
      if (const Wide *found = find(operand, inMath || onlyMoves))
        widest = std::max(widest, std::optional(found->reach));
  });
  if ((!widest && (!inMath || onlyMoves)) || isa<RoundOp, linalg::FillOp>(op) ||
      (isContraction(op) && !inMath))
    return;

  // What the results become: a parameter's width ends at its consumer.
  std::optional<Reach> reach;
  if (widest >= Reach::Inside)
    reach = widest;
  else if (inMath || widest == Reach::Math)
    reach = Reach::Math;

  if (isa<func::ReturnOp>(op)) {
    for (OpOperand &operand : op->getOpOperands())
      if (const Wide *found = find(operand.get(), /*inMath=*/false);
          found && found->reach == Reach::Onward &&
          !getStateName(op->getParentOfType<func::FuncOp>(),
                        operand.getOperandNumber()))
        operand.set(found->value);
  } else if (rearranges(op) || isa<linalg::SoftmaxOp>(op)) {
    Value result = op->getResult(0);
    if (reach && isNarrow(result))
      widenRearrangement(op, *reach);
    else if (reach >= Reach::Inside)
      promote(result, *reach);
  } else if (auto linalgOp = dyn_cast<linalg::LinalgOp>(op)) {
    widenGeneric(generalize(linalgOp), reach == Reach::Math || inMath, reach);
  } else {
    widenScalar(op, inMath, reach);
  }
}
