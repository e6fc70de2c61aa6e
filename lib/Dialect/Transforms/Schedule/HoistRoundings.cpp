// Narrows ahead of reshapes, where that can fuse with the value's producer.

#include "Schedule/EntryPass.h"

#include "diecast/Dialect/Analysis/Builders.h"
#include "diecast/Dialect/Analysis/Views.h"

using namespace mlir;
using namespace diecast;

namespace diecast {
#define GEN_PASS_DEF_HOISTROUNDINGSPASS
#include "diecast/Dialect/Transforms/Passes.h.inc"
} // namespace diecast

static Value roundAtSource(OpBuilder &builder, Value value, Type element) {
  Operation *reshape = value.getDefiningOp();
  if (!reshape || !isReshape(reshape))
    return convert(builder, value, element);
  Value source = roundAtSource(builder, reshape->getOperand(0), element);
  return retypeView(builder.clone(*reshape), source);
}

namespace {

struct HoistRoundingsPass
    : EntryPass<diecast::impl::HoistRoundingsPassBase<HoistRoundingsPass>> {
  LogicalResult run(func::FuncOp entry) override {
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
    simplifyDimsAndEraseDead(entry);
    return success();
  }
};

} // namespace
