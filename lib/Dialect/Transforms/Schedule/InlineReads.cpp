// Fuses into a generic the producers of what it reads by index.

#include "Dialect/Transforms/Schedule/InlineReads.h"

#include "Dialect/Transforms/Schedule/Flatten.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/IR/IRMapping.h"

using namespace mlir;
using namespace diecast;

bool diecast::isCheap(Operation *producer) {
  constexpr int64_t mostOps = 8;
  int64_t count = 0;
  producer->getRegion(0).walk([&](Operation *op) {
    bool isSlow = isa<math::MathDialect>(op->getDialect()) ||
                  isa<arith::DivFOp, arith::RemFOp>(op) || op->getNumRegions();
    count +=
        isSlow ? mostOps + 1
               : !isa<linalg::IndexOp, linalg::YieldOp, arith::IndexCastOp>(op);
  });
  return count <= mostOps;
}

/// The elementwise generic that runs `op` at most once for each element.
static linalg::GenericOp getElementwiseParent(Operation *op) {
  do
    op = op->getParentOp();
  while (isa<scf::IfOp>(op));
  auto parent = dyn_cast<linalg::GenericOp>(op);
  return parent && parent.isAllParallelLoops() ? parent : nullptr;
}

static bool canInline(linalg::GenericOp op) {
  SmallVector<AffineMap> maps = op.getIndexingMapsArray();
  return op.getNumResults() == 1 && op.isAllParallelLoops() &&
         isMemoryEffectFree(op) && op.getRegionOutputArgs()[0].use_empty() &&
         maps.back().isPermutation() && llvm::all_of(maps, [](AffineMap map) {
           return map.isProjectedPermutation(/*allowZeroInResults=*/true);
         });
}

static LogicalResult inlineRead(tensor::ExtractOp read,
                                PatternRewriter &rewriter) {
  auto producer = read.getTensor().getDefiningOp<linalg::GenericOp>();
  linalg::GenericOp consumer = getElementwiseParent(read);
  if (!producer || !consumer || producer->getBlock() != consumer->getBlock() ||
      !canInline(producer) || !isCheap(producer))
    return rewriter.notifyMatchFailure(read, "it reads no cheap generic");
  bool isOnlyReader = llvm::all_of(producer->getUsers(), [&](Operation *user) {
    return consumer->isAncestor(user) || isa<tensor::DimOp>(user);
  });
  if (!isOnlyReader && producer.getNumDpsInputs() > 1)
    return rewriter.notifyMatchFailure(read, "that would read more memory");

  Location loc = read.getLoc();
  SmallVector<Value> point = applyPermutationMap(
      inversePermutation(producer.getIndexingMapsArray().back()),
      ArrayRef<Value>(SmallVector<Value>(read.getIndices())));
  IRMapping values;
  for (OpOperand *input : producer.getDpsInputOperands()) {
    Value element = input->get();
    if (isa<TensorType>(element.getType())) {
      SmallVector<Value> indices;
      for (AffineExpr axis :
           producer.getMatchingIndexingMap(input).getResults())
        if (auto loop = dyn_cast<AffineDimExpr>(axis))
          indices.push_back(point[loop.getPosition()]);
        else
          indices.push_back(arith::ConstantIndexOp::create(rewriter, loc, 0));
      element = tensor::ExtractOp::create(rewriter, loc, element, indices);
    }
    values.map(producer.getMatchingBlockArgument(input), element);
  }
  for (Operation &step : producer.getBody()->without_terminator())
    if (auto index = dyn_cast<linalg::IndexOp>(step))
      values.map(index.getResult(), point[index.getDim()]);
    else
      rewriter.clone(step, values);
  rewriter.replaceOp(
      read, values.lookupOrDefault(producer.getBody()->back().getOperand(0)));
  return success();
}

/// Elementwise fusion stops at a reshape. Where that only adds or drops axes of
/// size 1, and the source is computed from indices alone, it need not.
static LogicalResult readPastUnitReshape(linalg::GenericOp op,
                                         PatternRewriter &rewriter) {
  for (OpOperand *input : op.getDpsInputOperands()) {
    AffineMap map = op.getMatchingIndexingMap(input);
    Value source = input->get();
    while (AffineMap step = getUnitReshapeMap(source.getDefiningOp())) {
      map = step.compose(map);
      source = source.getDefiningOp()->getOperand(0);
    }
    auto producer = source.getDefiningOp<linalg::GenericOp>();
    if (source == input->get() || !producer || producer.getNumDpsInputs() > 0 ||
        !canInline(producer) || !isCheap(producer) ||
        !op.isAllParallelLoops() ||
        !op.getIndexingMapsArray().back().isPermutation())
      continue;
    SmallVector<AffineMap> maps = op.getIndexingMapsArray();
    maps[input->getOperandNumber()] = map;
    rewriter.modifyOpInPlace(op, [&] {
      input->set(source);
      op.setIndexingMapsAttr(rewriter.getAffineMapArrayAttr(maps));
    });
    return success();
  }
  return rewriter.notifyMatchFailure(op, "it reads no such reshape");
}

static bool isWide(Value value) {
  return value.getType().isIndex() || value.getType().isInteger(64);
}

Value diecast::skipIndexCasts(Value value) {
  auto cast = value.getDefiningOp<arith::IndexCastOp>();
  return cast && isWide(cast) && isWide(cast.getIn())
             ? skipIndexCasts(cast.getIn())
             : value;
}

/// An index has 64 bits on every target.
static LogicalResult foldIndexCasts(arith::IndexCastOp op,
                                    PatternRewriter &rewriter) {
  Value source = skipIndexCasts(op);
  if (source == op || source.getType() != op.getType())
    return rewriter.notifyMatchFailure(op, "it undoes no cast");
  rewriter.replaceOp(op, source);
  return success();
}

/// Whether `bound` is the extent of the loop that `index` counts.
static bool isExtent(linalg::IndexOp index, Value bound) {
  auto op = cast<linalg::LinalgOp>(index->getParentOfType<linalg::LinalgOp>());
  for (OpOperand &init : op.getDpsInitsMutable()) {
    auto empty = init.get().getDefiningOp<tensor::EmptyOp>();
    std::optional<unsigned> axis =
        op.getMatchingIndexingMap(&init).getResultPosition(
            getAffineDimExpr(index.getDim(), op.getContext()));
    if (empty && axis &&
        isEqualConstantIntOrValue(empty.getMixedSizes()[*axis], bound))
      return true;
  }
  return false;
}

static LogicalResult foldBoundsCheck(arith::CmpIOp op,
                                     PatternRewriter &rewriter) {
  auto index = skipIndexCasts(op.getLhs()).getDefiningOp<linalg::IndexOp>();
  Value bound = skipIndexCasts(op.getRhs());
  bool asksIfLess = op.getPredicate() == arith::CmpIPredicate::slt;
  if (!index ||
      !(asksIfLess || op.getPredicate() == arith::CmpIPredicate::sge) ||
      !(isZeroInteger(bound) || isExtent(index, bound)))
    return rewriter.notifyMatchFailure(op, "it is no check of a loop's index");
  rewriter.replaceOpWithNewOp<arith::ConstantIntOp>(
      op, asksIfLess != isZeroInteger(bound), 1);
  return success();
}

void diecast::populateInlineReadsPatterns(RewritePatternSet &patterns) {
  patterns.add(inlineRead)
      .add(readPastUnitReshape)
      .add(foldIndexCasts)
      .add(foldBoundsCheck);
}
