// Expands narrow floats and math functions into what a CPU has.

#include "Conversion/ToCPU/KernelSteps.h"

#include "Conversion/FloatBits.h"
#include "mlir/Conversion/MathToLibm/MathToLibm.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Math/Transforms/Passes.h"
#include "mlir/IR/DialectResourceBlobManager.h"
#include "mlir/Transforms/GreedyPatternRewriteDriver.h"

using namespace mlir;
using namespace diecast;

static bool isNarrow(Type type) { return type.isBF16() || type.isF16(); }

/// Upstream's emulation marks its casts as foldable, which drops roundings.
static void computeInF32(Operation *op) {
  if (!isa<arith::ArithDialect, math::MathDialect>(op->getDialect()) ||
      isa<arith::ConstantOp, arith::BitcastOp, arith::SelectOp>(op) ||
      (llvm::none_of(op->getOperandTypes(), isNarrow) &&
       llvm::none_of(op->getResultTypes(), isNarrow)))
    return;
  ImplicitLocOpBuilder b(op->getLoc(), op);
  if (isa<arith::ExtFOp, arith::TruncFOp>(op)) {
    op->getResult(0).replaceAllUsesWith(
        expandRound(b, op->getOperand(0), op->getResult(0).getType()));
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
    Value rounded = expandRound(b, result, type);
    for (OpOperand *user : users)
      user->set(rounded);
  }
}

template <typename... Ops>
static void rewriteEach(ModuleOp kernels, RewritePatternSet patterns) {
  SmallVector<Operation *> ops;
  kernels.walk([&](Operation *op) {
    if (isa<Ops...>(op))
      ops.push_back(op);
  });
  // An op that stays is lowered to an LLVM intrinsic.
  (void)applyOpPatternsGreedily(ops, std::move(patterns),
                                GreedyRewriteConfig().setStrictness(
                                    GreedyRewriteStrictness::ExistingOps));
}

void diecast::expandArithmetic(ModuleOp kernels) {
  kernels.walk(computeInF32);
  expandRoundOps(kernels);

  // Upstream's other polynomials lose accuracy on large or tiny arguments.
  RewritePatternSet inlined(kernels.getContext());
  populateMathAlgebraicSimplificationPatterns(inlined);
  populateMathPolynomialApproximationPatterns(inlined, [](StringRef name) {
    return name == "math.exp" || name == "math.tanh" || name == "math.erf";
  });
  math::populateExpansionPatterns(inlined, {"clampf"});
  rewriteEach<math::ExpOp, math::TanhOp, math::ErfOp, math::PowFOp,
              math::FPowIOp, math::ClampFOp>(kernels, std::move(inlined));

  // LLVM has no intrinsic for these, or upstream lowers them by a formula that
  // cancels near zero.
  RewritePatternSet called(kernels.getContext());
  populateMathToLibmConversionPatterns(called);
  rewriteEach<math::AcoshOp, math::AsinhOp, math::AtanhOp, math::CbrtOp,
              math::ErfOp, math::ErfcOp, math::ExpM1Op, math::Log1pOp>(
      kernels, std::move(called));
}

void diecast::retypeBF16AsBits(ModuleOp kernels) {
  Type i16 = IntegerType::get(kernels.getContext(), 16);
  AttrTypeReplacer replacer;
  replacer.addReplacement([&](BFloat16Type) { return i16; });
  using Replaced = std::optional<std::pair<Attribute, WalkResult>>;
  replacer.addReplacement([&](TypedAttr value) -> Replaced {
    if (!getElementTypeOrSelf(value.getType()).isBF16())
      return std::nullopt;
    Attribute bits = value;
    if (auto scalar = dyn_cast<FloatAttr>(value))
      bits = IntegerAttr::get(i16, scalar.getValue().bitcastToAPInt());
    else if (auto dense = dyn_cast<DenseElementsAttr>(value))
      bits = dense.bitcast(i16);
    else if (auto resource = dyn_cast<DenseResourceElementsAttr>(value))
      bits = DenseResourceElementsAttr::get(resource.getType().clone(i16),
                                            resource.getRawHandle());
    return std::pair(bits, WalkResult::skip());
  });
  replacer.recursivelyReplaceElementsIn(kernels, /*replaceAttrs=*/true,
                                        /*replaceLocs=*/false,
                                        /*replaceTypes=*/true);
}
