// Turns the graph's own casts into roundings that upstream cannot fold.

#include "Schedule/EntryPass.h"

using namespace mlir;
using namespace diecast;

namespace diecast {
#define GEN_PASS_DEF_PINROUNDINGSPASS
#include "diecast/Dialect/Transforms/Passes.h.inc"
} // namespace diecast

static void pin(Operation *cast) {
  // A cast to or from f64 stays upstream's, without the flags that fold it.
  cast->setAttr("fastmath",
                arith::FastMathFlagsAttr::get(cast->getContext(),
                                              arith::FastMathFlags::none));
  Value source = cast->getOperand(0);
  Type type = cast->getResult(0).getType();
  if (!hasPlainFloats(source.getType()) || !hasPlainFloats(type))
    return;
  IRRewriter(cast).replaceOpWithNewOp<RoundOp>(cast, type, source);
}

namespace {

struct PinRoundingsPass
    : EntryPass<diecast::impl::PinRoundingsPassBase<PinRoundingsPass>> {
  LogicalResult run(func::FuncOp entry) override {
    entry.walk([](Operation *op) {
      if (isa<arith::ExtFOp, arith::TruncFOp>(op))
        pin(op);
    });
    return success();
  }
};

} // namespace
