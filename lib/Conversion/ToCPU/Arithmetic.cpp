// Expands narrow floats and math functions into what a CPU has.

#include "ToCPU/KernelSteps.h"

#include "Arithmetic.h"
#include "mlir/Conversion/MathToLibm/MathToLibm.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Math/Transforms/Passes.h"
#include "mlir/IR/DialectResourceBlobManager.h"

using namespace mlir;
using namespace diecast;

void diecast::expandArithmetic(ModuleOp kernels) {
  expandPortably(kernels, BF16Rounding::Integers);

  // Upstream's other polynomials lose accuracy on large or tiny arguments.
  RewritePatternSet inlined(kernels.getContext());
  populateMathPolynomialApproximationPatterns(inlined, [](StringRef name) {
    return name == "math.exp" || name == "math.tanh" || name == "math.erf";
  });
  rewriteEach<math::ExpOp, math::TanhOp, math::ErfOp>(kernels,
                                                      std::move(inlined));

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
