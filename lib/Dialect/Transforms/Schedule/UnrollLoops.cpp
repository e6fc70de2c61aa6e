// Unrolls short loops over large tensors, so that their ops become steps.

#include "Schedule/EntryPass.h"

#include "Import/Unroll.h"
#include "diecast/Dialect/Analysis/Builders.h"

using namespace mlir;
using namespace diecast;

namespace diecast {
#define GEN_PASS_DEF_UNROLLLOOPSPASS
#include "diecast/Dialect/Transforms/Passes.h.inc"
} // namespace diecast

/// From this many iterations on, an op takes one block longer than a launch.
constexpr double manyIterations = 1 << 14;

static bool isLarge(linalg::LinalgOp op) {
  double iterations = 1;
  for (int64_t extent : op.getStaticLoopRanges())
    iterations *= ShapedType::isDynamic(extent) ? manyIterations : extent;
  return iterations >= manyIterations;
}

/// Only the ops of the function's own block become steps.
static bool isWorthSteps(Operation *loop) {
  return isa<func::FuncOp>(loop->getParentOp()) &&
         loop->walk([](linalg::LinalgOp op) {
               return isLarge(op) ? WalkResult::interrupt()
                                  : WalkResult::advance();
             })
             .wasInterrupted();
}

namespace {

struct UnrollLoopsPass
    : EntryPass<diecast::impl::UnrollLoopsPassBase<UnrollLoopsPass>> {
  LogicalResult run(func::FuncOp entry) override {
    if (unrollLoops(entry, isWorthSteps) > 0)
      simplifyDimsAndEraseDead(entry);
    return success();
  }
};

} // namespace
