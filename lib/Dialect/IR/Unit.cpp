// What a diecast.unit may hold.

#include "diecast/Dialect/IR/Dialect.h"

#include "diecast/Dialect/IR/Interfaces.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace diecast;

/// The dtype in which one of our own ops multiplies, or null.
static Type getOwnContractionType(Operation *op) {
  return TypeSwitch<Operation *, Type>(op)
      .Case<FusedGemmOp, TransposedMatmulOp, AttentionOp>(
          [](auto product) { return product.getCompute(); })
      .Case([](MatmulOp product) {
        return getElementTypeOrSelf(product.getLhs());
      })
      .Default(Type());
}

Type UnitOp::getContractionType(Operation *op) {
  if (Type type = getOwnContractionType(op))
    return type;
  // The upgrade of bytecode asks before the IR is verified.
  if (!isa<linalg::LinalgOp>(op) || op->getNumOperands() != 3 ||
      !llvm::all_of(op->getOperandTypes(), hasPlainFloats) ||
      op->getNumRegions() != 1 || !op->getRegion(0).hasOneBlock())
    return {};
  SmallVector<Operation *> products;
  for (Operation &scalar : op->getRegion(0).front())
    if (isa<arith::MulFOp, math::FmaOp>(scalar))
      products.push_back(&scalar);
    else if (!isa<arith::AddFOp, arith::ConstantOp, arith::ExtFOp,
                  arith::TruncFOp, RoundOp, linalg::YieldOp>(scalar))
      return {};
  if (products.size() != 1 ||
      cast<linalg::LinalgOp>(op).getNumReductionLoops() == 0)
    return {};
  auto getFactorType = [&](unsigned index) {
    Value factor = products[0]->getOperand(index);
    Operation *source = factor.getDefiningOp();
    bool widens =
        isa_and_present<arith::ExtFOp>(source) ||
        (isa_and_present<RoundOp>(source) && factor.getType().isF32());
    return (widens ? source->getOperand(0) : factor).getType();
  };
  return getFactorType(0) == getFactorType(1)
             ? getFactorType(0)
             : Float32Type::get(op->getContext());
}

static bool castsWeight(Operation *op) {
  auto cast = dyn_cast<CastOp>(op);
  return cast && cast.getKind() == Kind::Weight;
}

/// The op that gives `value`, before any roundings and views.
static Operation *findOrigin(Value value) {
  Operation *op = value.getDefiningOp();
  auto view = dyn_cast_if_present<ViewOpInterface>(op);
  bool passesOn = isa_and_present<RoundOp>(op) || (view && view.isView());
  return passesOn ? findOrigin(op->getOperand(0)) : op;
}

/// The dtype of the first contraction that `value` leads to, or null.
static Type findContractionType(Value value) {
  while (value.hasOneUse()) {
    Operation *user = *value.user_begin();
    if (Type type = UnitOp::getContractionType(user))
      return type;
    if (user->getNumResults() != 1)
      break;
    value = user->getResult(0);
  }
  return {};
}

/// The dtype that `op` needs its unit to have, or null if any will do.
static Type getNeededCompute(Operation *op) {
  if (!castsWeight(op))
    return UnitOp::getContractionType(op);
  Type type = getElementTypeOrSelf(op->getResult(0));
  // That contraction is checked against its own unit, which may be a nested
  // one.
  Type reached = findContractionType(op->getResult(0));
  return reached && (reached == type || reached.isF32()) ? Type() : type;
}

Operation *UnitOp::findMismatch() {
  Operation *mismatch = nullptr;
  getBody()->walk<WalkOrder::PreOrder>([&](Operation *op) {
    if (isa<UnitOp>(op))
      return WalkResult::skip();
    Type needed = getNeededCompute(op);
    if (!needed || needed == getCompute())
      return WalkResult::advance();
    mismatch = op;
    return WalkResult::interrupt();
  });
  return mismatch;
}

LogicalResult UnitOp::verifyRegions() {
  Operation *yield = getBody()->getTerminator();
  if (!llvm::equal(yield->getOperandTypes(), getResultTypes()))
    return emitOpError("must yield values of its result types");
  for (Value value : yield->getOperands())
    if (Operation *op = findOrigin(value);
        op && op->getBlock() == getBody() && castsWeight(op))
      return op->emitOpError("gives a wide weight that leaves its unit");
  Operation *mismatch = findMismatch();
  if (!mismatch)
    return success();
  InFlightDiagnostic error = mismatch->emitOpError();
  error << "computes in " << getNeededCompute(mismatch) << ", but unit '"
        << getPath() << "' ";
  if (getCompute())
    error << "in " << *getCompute();
  else
    error << "has no compute dtype";
  if (!castsWeight(mismatch))
    error << "; if another pass made this contraction, run it after "
             "diecast-shard";
  return error;
}

void UnitOp::dissolve() {
  walk([&](CastOp cast) { cast.setUnitAttr(getPathAttr()); });
  IRRewriter rewriter(*this);
  Operation *yield = getBody()->getTerminator();
  rewriter.inlineBlockBefore(getBody(), *this);
  rewriter.replaceOp(*this, yield->getOperands());
  rewriter.eraseOp(yield);
}
