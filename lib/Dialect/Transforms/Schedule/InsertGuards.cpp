// Opens the schedule with the checks that later passes rely on.

#include "Schedule/EntryPass.h"

#include "Import/Unfuse.h"
#include "Schedule/Guards.h"
#include "Schedule/Scalars.h"
#include "diecast/Dialect/Analysis/Builders.h"
#include "diecast/Dialect/Analysis/Runnable.h"
#include "diecast/Dialect/Analysis/Shardings.h"
#include "diecast/Dialect/IR/Annotations.h"
#include "diecast/Dialect/Transforms/Import/Picks.h"
#include "mlir/Conversion/AffineToStandard/AffineToStandard.h"
#include "mlir/Transforms/WalkPatternRewriteDriver.h"

using namespace mlir;
using namespace diecast;

namespace diecast {
#define GEN_PASS_DEF_INSERTGUARDSPASS
#include "diecast/Dialect/Transforms/Passes.h.inc"
} // namespace diecast

/// Rewrites keep locations but drop attributes, so scopes become locations.
static void moveScopesIntoLocations(func::FuncOp entry) {
  for (Operation &op : entry.front()) {
    op.setLoc(getScopedLocation(&op));
    op.removeAttr(annotation::scope);
    op.removeAttr(annotation::functions);
  }
}

/// Guards must see the divisions in affine maps.
static void lowerAffine(func::FuncOp entry) {
  RewritePatternSet patterns(entry.getContext());
  populateAffineToStdConversionPatterns(patterns);
  walkAndApplyPatterns(entry, std::move(patterns));
}

/// Guards must see each element's divisor, and the sizes that have to agree.
/// Import leaves no such op on tensors, but IR can also be written by hand.
static void expandBinaryOps(func::FuncOp entry) {
  entry.walk([](Operation *op) {
    if (OpTrait::hasElementwiseMappableTraits(op) && op->getNumOperands() > 1)
      convertElementwiseToGenerics(op);
  });
}

namespace {

struct InsertGuardsPass
    : EntryPass<diecast::impl::InsertGuardsPassBase<InsertGuardsPass>> {
  LogicalResult run(func::FuncOp entry) override {
    if (failed(checkRunnable(entry)) || failed(passScalarsAsTensors(entry)))
      return failure();
    dropShardings(entry);
    entry.walk(specializeFill);
    entry.walk(splitFactors);
    expandPicks(entry);
    moveScopesIntoLocations(entry);
    lowerAffine(entry);
    expandBinaryOps(entry);
    insertGuards(entry);
    return success();
  }
};

} // namespace
