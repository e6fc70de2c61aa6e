// Rewrites the reshapes that MLIR 22 cannot lower.

#include "Expansions.h"

#include "diecast/Conversion/Passes.h"
#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

using namespace mlir;

namespace diecast {
#define GEN_PASS_DEF_GENERALIZEEXPANSIONSPASS
#include "diecast/Conversion/Passes.h.inc"
} // namespace diecast

static void generalize(tensor::ExpandShapeOp op) {
  auto hasSeveralDynamic = [&](const ReassociationIndices &group) {
    return llvm::count_if(group, [&](int64_t axis) {
             return op.getType().isDynamicDim(axis);
           }) > 1;
  };
  if (llvm::none_of(op.getReassociationIndices(), hasSeveralDynamic))
    return;
  IRRewriter rewriter(op);
  Value shape = tensor::FromElementsOp::create(
      rewriter, op.getLoc(),
      getValueOrCreateConstantIndexOp(rewriter, op.getLoc(),
                                      op.getMixedOutputShape()));
  rewriter.replaceOpWithNewOp<tensor::ReshapeOp>(op, op.getType(), op.getSrc(),
                                                 shape);
}

void diecast::generalizeExpansions(Operation *root) { root->walk(generalize); }

namespace {

struct GeneralizeExpansionsPass
    : diecast::impl::GeneralizeExpansionsPassBase<GeneralizeExpansionsPass> {
  void runOnOperation() override {
    diecast::generalizeExpansions(getOperation());
  }
};

} // namespace
