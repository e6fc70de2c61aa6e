// Gives the weights in a loop the uses that they would have without it.

#include "Import/Loops.h"

#include "Import/Unroll.h"
#include "diecast/Dialect/Analysis/Builders.h"
#include "diecast/Dialect/Analysis/Contraction.h"
#include "diecast/Dialect/Analysis/Views.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/IR/Matchers.h"
#include "mlir/Transforms/GreedyPatternRewriteDriver.h"

using namespace mlir;
using namespace diecast;

/// Looks through views, and through what unrolling and `normalize` make views.
static Value findRoot(Value value) {
  value = getViewRoot(value);
  Operation *op = value.getDefiningOp();
  return isa_and_present<tensor::ExtractSliceOp, tensor::ReshapeOp,
                         arith::ExtFOp, arith::TruncFOp>(op)
             ? findRoot(op->getOperand(0))
             : value;
}

static bool mayBeWeight(Value value) {
  Value root = findRoot(value);
  return viewsParameter(root) || (isa<FloatType>(getElementTypeOrSelf(root)) &&
                                  matchPattern(root, m_Constant()));
}

static bool usesWeights(Operation *loop) {
  auto varies = [&](Value offset) {
    return loop->isAncestor(offset.getParentRegion()->getParentOp());
  };
  WalkResult result = loop->walk([&](Operation *op) {
    auto slice = dyn_cast<tensor::ExtractSliceOp>(op);
    bool uses =
        slice ? llvm::any_of(slice.getOffsets(), varies) &&
                    mayBeWeight(slice.getSource())
              : isContraction(op) &&
                    llvm::any_of(op->getOperands().take_front(2), mayBeWeight);
    return uses ? WalkResult::interrupt() : WalkResult::advance();
  });
  return result.wasInterrupted();
}

/// StableHLO's loops capture nothing, so they pass each weight from trip to
/// trip, where no analysis follows it. Upstream's patterns take such values
/// out.
static void captureWeights(func::FuncOp entry) {
  SetVector<Operation *> loops;
  auto isWeight = [&](Value start) {
    Value root = findRoot(start);
    if (isa<BlockArgument>(root) &&
        loops.contains(root.getParentBlock()->getParentOp()))
      return true;
    // A constant with one value is where a sum or a stack of outputs starts.
    SplatElementsAttr splat;
    return isa<TensorType>(root.getType()) && mayBeWeight(root) &&
           !matchPattern(root, m_Constant(&splat));
  };
  entry.walk<WalkOrder::PreOrder>([&](LoopLikeOpInterface loop) {
    if (isa<scf::ForOp, scf::WhileOp>(*loop) &&
        llvm::any_of(loop.getInits(), isWeight))
      loops.insert(loop);
  });
  if (loops.empty())
    return;
  // The patterns make new loops, without the attributes of the old ones.
  for (Operation *loop : loops)
    for (Region &region : loop->getRegions())
      for (Operation &op : region.front().without_terminator())
        inheritPlace(loop, &op);
  MLIRContext *context = entry.getContext();
  RewritePatternSet patterns(context);
  scf::ForOp::getCanonicalizationPatterns(patterns, context);
  scf::WhileOp::getCanonicalizationPatterns(patterns, context);
  // Stopping early leaves correct IR.
  (void)applyOpPatternsGreedily(
      loops.getArrayRef(), std::move(patterns),
      GreedyRewriteConfig().setStrictness(
          GreedyRewriteStrictness::ExistingAndNewOps));
}

void diecast::unrollLayers(func::FuncOp entry) {
  captureWeights(entry);
  // Dead copies would count as uses, and keep a sum from having one reader.
  if (unrollLoops(entry, usesWeights) > 0)
    simplifyDimsAndEraseDead(entry);
}
