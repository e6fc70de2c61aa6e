// Rewrites of scalar arithmetic that every target shares.

#ifndef DIECAST_CONVERSION_ARITHMETIC_H
#define DIECAST_CONVERSION_ARITHMETIC_H

#include "FloatBits.h"
#include "mlir/IR/BuiltinOps.h"
#include "mlir/Transforms/GreedyPatternRewriteDriver.h"

namespace diecast {

/// Rewrites arithmetic on bf16 and f16 as fp32 arithmetic that rounds after
/// each op, and expands roundings, clamps and simple powers.
void expandPortably(mlir::ModuleOp kernels, BF16Rounding rounding);

/// Applies `patterns` to the ops of the given kinds, and folds no others.
template <typename... Ops>
void rewriteEach(mlir::ModuleOp kernels, mlir::RewritePatternSet patterns) {
  llvm::SmallVector<mlir::Operation *> ops;
  kernels.walk([&](mlir::Operation *op) {
    if (llvm::isa<Ops...>(op))
      ops.push_back(op);
  });
  // An op that stays is lowered to an LLVM intrinsic.
  (void)mlir::applyOpPatternsGreedily(
      ops, std::move(patterns),
      mlir::GreedyRewriteConfig().setStrictness(
          mlir::GreedyRewriteStrictness::ExistingOps));
}

} // namespace diecast

#endif // DIECAST_CONVERSION_ARITHMETIC_H
