// Rounds a fused GEMM's input ahead of the product, as a GPU needs.

#include "Schedule/EntryPass.h"

#include "diecast/Dialect/Analysis/Builders.h"

using namespace mlir;
using namespace diecast;

namespace diecast {
#define GEN_PASS_DEF_ROUNDINPUTSPASS
#include "diecast/Dialect/Transforms/Passes.h.inc"
} // namespace diecast

namespace {

struct RoundInputsPass
    : EntryPass<diecast::impl::RoundInputsPassBase<RoundInputsPass>> {
  LogicalResult run(func::FuncOp entry) override {
    for (FusedGemmOp gemm : entry.getOps<FusedGemmOp>()) {
      OpBuilder builder(gemm);
      gemm.getInputMutable().set(
          convert(builder, gemm.getInput(), gemm.getCompute()));
    }
    return success();
  }
};

} // namespace
