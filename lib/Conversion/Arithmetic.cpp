// Rewrites of scalar arithmetic that every target shares.

#include "Arithmetic.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Math/Transforms/Passes.h"
#include "mlir/IR/Matchers.h"

using namespace mlir;
using namespace diecast;

static bool isNarrow(Type type) { return type.isBF16() || type.isF16(); }

/// Upstream's emulation marks its casts as foldable, which drops roundings.
static void computeInF32(Operation *op, BF16Rounding rounding) {
  if (!isa<arith::ArithDialect, math::MathDialect>(op->getDialect()) ||
      isa<arith::ConstantOp, arith::BitcastOp, arith::SelectOp>(op) ||
      (llvm::none_of(op->getOperandTypes(), isNarrow) &&
       llvm::none_of(op->getResultTypes(), isNarrow)))
    return;
  ImplicitLocOpBuilder b(op->getLoc(), op);
  if (isa<arith::ExtFOp, arith::TruncFOp>(op)) {
    op->getResult(0).replaceAllUsesWith(expandRound(
        b, op->getOperand(0), op->getResult(0).getType(), rounding));
    return op->erase();
  }
  for (OpOperand &operand : op->getOpOperands())
    if (isNarrow(operand.get().getType()))
      operand.set(expandRound(b, operand.get(), b.getF32Type()));
  b.setInsertionPointAfter(op);
  for (Value result : op->getResults()) {
    Type type = result.getType();
    if (!isNarrow(type))
      continue;
    SmallVector<OpOperand *> users(llvm::make_pointer_range(result.getUses()));
    // fp32 would round a long integer a first time.
    bool isFromInteger = isa<arith::SIToFPOp, arith::UIToFPOp>(op);
    result.setType(isFromInteger ? b.getF64Type() : b.getF32Type());
    Value rounded = expandRound(b, result, type, rounding);
    for (OpOperand *user : users)
      user->set(rounded);
  }
}

/// Upstream makes x^0.75 of square roots, which turn minus infinity into NaN.
/// Its power is that of plus infinity.
static void guardRoots(math::PowFOp op) {
  APFloat exponent(0.0);
  if (!matchPattern(op.getRhs(), m_ConstantFloat(&exponent)) ||
      !exponent.isExactlyValue(0.75))
    return;
  ImplicitLocOpBuilder b(op.getLoc(), op);
  auto infinity = [&](bool negative) -> Value {
    return arith::ConstantOp::create(
        b, b.getFloatAttr(op.getType(),
                          APFloat::getInf(exponent.getSemantics(), negative)));
  };
  Value isLowest = arith::CmpFOp::create(b, arith::CmpFPredicate::OEQ,
                                         op.getLhs(), infinity(true));
  op.getLhsMutable().assign(
      arith::SelectOp::create(b, isLowest, infinity(false), op.getLhs()));
}

void diecast::expandPortably(ModuleOp kernels, BF16Rounding rounding) {
  kernels.walk([&](Operation *op) { computeInF32(op, rounding); });
  expandRoundOps(kernels, rounding);

  kernels.walk(guardRoots);
  RewritePatternSet patterns(kernels.getContext());
  populateMathAlgebraicSimplificationPatterns(patterns);
  math::populateExpansionPatterns(patterns, {"clampf"});
  rewriteEach<math::PowFOp, math::FPowIOp, math::ClampFOp>(kernels,
                                                           std::move(patterns));
}
