// Fuses the rest of the graph, and outlines it into dispatches.

#include "diecast/Dialect/Transforms/Passes.h"

#include "Schedule/InlineReads.h"
#include "Schedule/ScheduleSteps.h"
#include "diecast/Dialect/Analysis/Builders.h"
#include "diecast/Dialect/Analysis/Contraction.h"
#include "diecast/Dialect/Analysis/Program.h"
#include "diecast/Dialect/Analysis/Views.h"
#include "diecast/Dialect/IR/Annotations.h"
#include "diecast/Dialect/Transforms/Import/Picks.h"
#include "mlir/Conversion/AffineToStandard/AffineToStandard.h"
#include "mlir/Dialect/Linalg/Transforms/Transforms.h"
#include "mlir/Dialect/MemRef/Transforms/Transforms.h"
#include "mlir/IR/Dominance.h"
#include "mlir/Transforms/CSE.h"
#include "mlir/Transforms/GreedyPatternRewriteDriver.h"
#include "mlir/Transforms/WalkPatternRewriteDriver.h"

using namespace mlir;
using namespace diecast;

namespace diecast {
#define GEN_PASS_DEF_SCHEDULEPASS
#include "diecast/Dialect/Transforms/Passes.h.inc"
} // namespace diecast

/// Rewrites keep locations but drop attributes, so scopes become locations.
static void moveScopesIntoLocations(func::FuncOp entry) {
  for (Operation &op : entry.front()) {
    op.setLoc(getScopedLocation(&op));
    op.removeAttr(annotation::scope);
    op.removeAttr(annotation::functions);
    op.removeAttr(annotation::compute);
    op.removeAttr(annotation::weightGradient);
  }
}

static void roundGemmInputs(func::FuncOp entry) {
  for (FusedGemmOp gemm : entry.getOps<FusedGemmOp>()) {
    OpBuilder builder(gemm);
    gemm.getInputMutable().set(
        convert(builder, gemm.getInput(), gemm.getCompute()));
  }
}

static Value roundAtSource(OpBuilder &builder, Value value, Type element) {
  Operation *reshape = value.getDefiningOp();
  if (!reshape || !isReshape(reshape))
    return convert(builder, value, element);
  Value source = roundAtSource(builder, reshape->getOperand(0), element);
  return retypeView(builder.clone(*reshape), source);
}

/// Narrows ahead of reshapes, where that can fuse with the value's producer.
static void hoistNarrowings(func::FuncOp entry) {
  for (RoundOp round : llvm::make_early_inc_range(entry.getOps<RoundOp>())) {
    Operation *source = round.getSource().getDefiningOp();
    Type element = getElementTypeOrSelf(round.getType());
    if (!source || !isReshape(source) || element.isF32())
      continue;
    OpBuilder builder(round);
    round.replaceAllUsesWith(
        roundAtSource(builder, round.getSource(), element));
    round.erase();
  }
}

/// Upstream may merge or drop the graph's own narrowing casts, but not ours.
static void pinRoundings(func::FuncOp entry) {
  entry.walk([](Operation *op) {
    if (!isa<arith::ExtFOp, arith::TruncFOp>(op))
      return;
    // A cast to or from f64 stays upstream's, without the flags that fold it.
    op->setAttr("fastmath", arith::FastMathFlagsAttr::get(
                                op->getContext(), arith::FastMathFlags::none));
    if (!hasPlainFloats(op->getOperand(0).getType()) ||
        !hasPlainFloats(op->getResult(0).getType()))
      return;
    OpBuilder builder(op);
    op->replaceAllUsesWith(RoundOp::create(
        builder, op->getLoc(), op->getResult(0).getType(), op->getOperand(0)));
    op->erase();
  });
}

/// Fuses unless that repeats much work, or an assertion.
static bool shouldFuse(OpOperand *operand) {
  auto producer = operand->get().getDefiningOp<linalg::GenericOp>();
  if (!producer || !isMemoryEffectFree(producer) ||
      producer->getBlock() != operand->getOwner()->getBlock())
    return false;
  auto consumer = cast<linalg::LinalgOp>(operand->getOwner());
  bool isOnlyReader = llvm::all_of(producer->getUsers(), [&](Operation *user) {
    return user == consumer || isa<tensor::DimOp>(user);
  });
  if (isOnlyReader && readsEachOnce(*operand))
    return true;
  // Reading several tensors again costs more than reading their result.
  return isCheap(producer) && producer.getNumDpsInputs() <= 1 &&
         !isContraction(consumer);
}

/// Upstream's pattern would keep a shared producer's result as one more result
/// of the consumer; this one leaves the producer to its other readers.
static LogicalResult fuseProducer(linalg::GenericOp op,
                                  PatternRewriter &rewriter) {
  for (OpOperand *operand : op.getDpsInputOperands()) {
    if (!linalg::areElementwiseOpsFusable(operand) || !shouldFuse(operand))
      continue;
    Operation *original = operand->get().getDefiningOp();
    Operation *producer = rewriter.clone(*original);
    unsigned result = cast<OpResult>(operand->get()).getResultNumber();
    rewriter.modifyOpInPlace(
        op, [&] { operand->set(producer->getResult(result)); });
    auto fusion = linalg::fuseElementwiseOps(rewriter, operand);
    if (failed(fusion)) {
      rewriter.replaceOp(producer, original);
      continue;
    }
    rewriter.replaceOp(
        op, fusion->fusedOp->getResults().take_back(op.getNumResults()));
    return success();
  }
  return rewriter.notifyMatchFailure(op, "no producer is worth fusing");
}

/// Guards must see the divisions in affine maps.
static void lowerAffine(func::FuncOp entry) {
  RewritePatternSet patterns(entry.getContext());
  populateAffineToStdConversionPatterns(patterns);
  walkAndApplyPatterns(entry, std::move(patterns));
}

/// Upstream's CSE hashes no region, so each layer's slices, which differ only
/// in what their bodies read, would be compared with those of all other layers.
static void mergeEqualOps(func::FuncOp entry) {
  constexpr StringLiteral mark = "reads";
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
  DominanceInfo dominance;
  eliminateCommonSubExpressions(rewriter, dominance, entry);
  for (auto op : entry.getOps<linalg::GenericOp>())
    op->removeAttr(mark);
}

static void simplify(func::FuncOp entry, bool fuse) {
  MLIRContext *context = entry.getContext();
  RewritePatternSet patterns(context);
  tensor::DimOp::getCanonicalizationPatterns(patterns, context);
  memref::populateResolveRankedShapedTypeResultDimsPatterns(patterns);
  cf::AssertOp::getCanonicalizationPatterns(patterns, context);
  populateAffineToStdConversionPatterns(patterns);
  if (fuse) {
    // Also folds constants and fills into the ops that read them.
    linalg::populateElementwiseOpsFusionPatterns(
        patterns, [](OpOperand *) { return false; });
    // This one discards a destination of which an op writes only a part.
    llvm::erase_if(patterns.getNativePatterns(), [](const auto &pattern) {
      return pattern->getDebugName().ends_with("RemoveOutsDependency");
    });
    patterns.add(fuseProducer);
    populateInlineReadsPatterns(patterns);
  }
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

struct SchedulePass : diecast::impl::SchedulePassBase<SchedulePass> {
  using Base::Base;

  void runOnOperation() override {
    auto entries = enterStage(getOperation(), getArgument(),
                              {"diecast-shard", "diecast-fuse"});
    if (failed(forEachEntry(entries, [&](auto entry) { return run(entry); })))
      signalPassFailure();
  }

  LogicalResult run(func::FuncOp entry) {
    expandPicks(entry);
    moveScopesIntoLocations(entry);
    lowerAffine(entry);
    insertGuards(entry);
    if (roundInputs)
      roundGemmInputs(entry);
    hoistNarrowings(entry);
    simplifyDimsAndEraseDead(entry);
    formAttentions(entry, cpuSteps);

    formUpdates(entry);
    formMatmuls(entry, cpuSteps);
    convertToGenerics(entry);
    widenLongSums(entry);
    pinRoundings(entry);
    simplify(entry, /*fuse=*/false);
    simplify(entry, /*fuse=*/true);
    removeCopies(entry);
    if (simplifyMasks(entry)) {
      simplify(entry, /*fuse=*/true);
      removeCopies(entry);
    }
    return outlineDispatches(entry);
  }
};

} // namespace
