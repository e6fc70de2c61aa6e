// Fuses elementwise producers into the generics that read them.

#include "Schedule/EntryPass.h"

#include "Schedule/InlineReads.h"
#include "Schedule/Rewrites.h"
#include "diecast/Dialect/Analysis/Contraction.h"
#include "mlir/Dialect/Linalg/Transforms/Transforms.h"

using namespace mlir;
using namespace diecast;

namespace diecast {
#define GEN_PASS_DEF_FUSEELEMENTWISEPASS
#include "diecast/Dialect/Transforms/Passes.h.inc"
} // namespace diecast

/// The one value that all elements of an input have, if it is a constant or a
/// fill. Otherwise null.
static Value createUniformValue(OpBuilder &builder, Value input) {
  if (auto fill = input.getDefiningOp<linalg::FillOp>())
    return convertScalarToDtype(builder, fill.getLoc(), fill.value(),
                                getElementTypeOrSelf(input),
                                /*isUnsignedCast=*/false);
  Attribute constant;
  matchPattern(input, m_Constant(&constant));
  if (auto splat = dyn_cast_if_present<SplatElementsAttr>(constant))
    constant = splat.getSplatValue<Attribute>();
  if (!isa_and_present<IntegerAttr, FloatAttr>(constant))
    return {};
  return arith::ConstantOp::create(builder, input.getLoc(),
                                   cast<TypedAttr>(constant));
}

/// Upstream has such patterns only in a set with one that discards any
/// destination that a body ignores, even if the op writes only a part of it.
static LogicalResult foldUniformInputs(linalg::GenericOp op,
                                       PatternRewriter &rewriter) {
  bool hasFolded = false;
  for (OpOperand *input : op.getDpsInputOperands()) {
    BlockArgument element = op.getMatchingBlockArgument(input);
    if (element.use_empty())
      continue;
    if (Value value = createUniformValue(rewriter, input->get())) {
      rewriter.modifyOpInPlace(
          op, [&] { rewriter.replaceAllUsesWith(element, value); });
      hasFolded = true;
    }
  }
  return hasFolded ? success()
                   : rewriter.notifyMatchFailure(op, "no input is uniform");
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

/// Whether the extent of each loop would still be that of some operand's axis,
/// if the producer's inputs took the place of `operand`.
static bool keepsExtents(OpOperand *operand) {
  auto producer = operand->get().getDefiningOp<linalg::GenericOp>();
  auto consumer = cast<linalg::LinalgOp>(operand->getOwner());
  SmallVector<AffineMap> maps = consumer.getIndexingMapsArray();
  AffineMap *read = &maps[operand->getOperandNumber()];
  AffineMap producerLoops =
      inversePermutation(
          producer.getIndexingMapMatchingResult(cast<OpResult>(operand->get())))
          .compose(*read);
  maps.erase(read);
  for (OpOperand *input : producer.getDpsInputOperands())
    maps.push_back(
        producer.getMatchingIndexingMap(input).compose(producerLoops));
  return !!inversePermutation(concatAffineMaps(maps, consumer.getContext()));
}

/// Upstream's pattern would keep a shared producer's result as one more result
/// of the consumer; this one leaves the producer to its other readers.
static LogicalResult fuseProducer(linalg::GenericOp op,
                                  PatternRewriter &rewriter) {
  for (OpOperand *operand : op.getDpsInputOperands()) {
    if (!linalg::areElementwiseOpsFusable(operand) || !shouldFuse(operand) ||
        !keepsExtents(operand))
      continue;
    Operation *producer = rewriter.clone(*operand->get().getDefiningOp());
    unsigned result = cast<OpResult>(operand->get()).getResultNumber();
    rewriter.modifyOpInPlace(
        op, [&] { operand->set(producer->getResult(result)); });
    // It fails only where `keepsExtents` does.
    Operation *fused = linalg::fuseElementwiseOps(rewriter, operand)->fusedOp;
    rewriter.replaceOp(op, fused->getResults().take_back(op.getNumResults()));
    return success();
  }
  return rewriter.notifyMatchFailure(op, "no producer is worth fusing");
}

void diecast::fuseElementwise(func::FuncOp entry) {
  RewritePatternSet patterns(entry.getContext());
  patterns.add(foldUniformInputs);
  linalg::populateEraseUnusedOperandsAndResultsPatterns(patterns);
  patterns.add(fuseProducer);
  populateInlineReadsPatterns(patterns);
  simplify(entry, std::move(patterns));
}

namespace {

struct FuseElementwisePass
    : EntryPass<diecast::impl::FuseElementwisePassBase<FuseElementwisePass>> {
  LogicalResult run(func::FuncOp entry) override {
    fuseElementwise(entry);
    return success();
  }
};

} // namespace
