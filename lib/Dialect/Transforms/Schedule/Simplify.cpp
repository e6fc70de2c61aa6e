// Folds the arithmetic on sizes, and merges equal ops and assertions.

#include "Schedule/EntryPass.h"

#include "Schedule/Rewrites.h"
#include "diecast/Dialect/Analysis/Gradients.h"
#include "diecast/Dialect/Analysis/Views.h"
#include "mlir/Conversion/AffineToStandard/AffineToStandard.h"
#include "mlir/Dialect/MemRef/Transforms/Transforms.h"
#include "mlir/IR/Dominance.h"
#include "mlir/Transforms/CSE.h"
#include "mlir/Transforms/GreedyPatternRewriteDriver.h"

using namespace mlir;
using namespace diecast;

namespace diecast {
#define GEN_PASS_DEF_SIMPLIFYPASS
#include "diecast/Dialect/Transforms/Passes.h.inc"
} // namespace diecast

/// Whether `op` gives a tensor that is more than a copy or a rounding of one.
static bool computesTensor(Operation *op) {
  if (llvm::none_of(op->getResultTypes(), llvm::IsaPred<TensorType>) ||
      isa<tensor::EmptyOp, linalg::FillOp, arith::ConstantOp, CastOp>(op) ||
      getViewSource(op))
    return false;
  auto generic = dyn_cast<linalg::GenericOp>(op);
  return !generic || !llvm::all_of(generic.getBody()->without_terminator(),
                                   llvm::IsaPred<RoundOp>);
}

/// What a backward pass computes again, it does so that nothing is kept from
/// the forward pass. An attribute keeps those ops from being merged with that.
static void setBackwardApart(func::FuncOp entry, StringRef mark) {
  Phases phases(entry);
  for (Operation &op : entry.front())
    if (phases.followsForward(&op) && computesTensor(&op))
      op.setAttr(mark, UnitAttr::get(op.getContext()));
}

/// Upstream's CSE hashes no region, so each layer's slices, which differ only
/// in what their bodies read, would be compared with those of all other layers.
static void mergeEqualOps(func::FuncOp entry) {
  constexpr StringLiteral mark = "reads", phase = "backward";
  IRRewriter rewriter(entry.getContext());
  int64_t reads = 0;
  DenseMap<Value, int64_t> numbers;
  for (auto op : entry.getOps<linalg::GenericOp>())
    op.walk([&](tensor::ExtractOp read) {
      op->setAttr(
          mark,
          rewriter.getIndexAttr(
              numbers.try_emplace(read.getTensor(), ++reads).first->second));
    });
  setBackwardApart(entry, phase);
  DominanceInfo dominance;
  eliminateCommonSubExpressions(rewriter, dominance, entry);
  for (Operation &op : entry.front()) {
    op.removeAttr(mark);
    op.removeAttr(phase);
  }
}

void diecast::simplify(func::FuncOp entry, RewritePatternSet patterns) {
  MLIRContext *context = entry.getContext();
  tensor::DimOp::getCanonicalizationPatterns(patterns, context);
  memref::populateResolveRankedShapedTypeResultDimsPatterns(patterns);
  cf::AssertOp::getCanonicalizationPatterns(patterns, context);
  populateAffineToStdConversionPatterns(patterns);
  // Stopping early leaves correct IR.
  (void)applyPatternsGreedily(entry, std::move(patterns),
                              GreedyRewriteConfig().setUseTopDownTraversal());
  mergeEqualOps(entry);
  DenseSet<Value> asserted;
  for (auto check : llvm::make_early_inc_range(entry.getOps<cf::AssertOp>()))
    if (!asserted.insert(check.getArg()).second)
      check.erase();
}

namespace {

struct SimplifyPass : EntryPass<diecast::impl::SimplifyPassBase<SimplifyPass>> {
  LogicalResult run(func::FuncOp entry) override {
    simplify(entry, RewritePatternSet(&getContext()));
    return success();
  }
};

} // namespace
