// Fuses into a generic the producers of what it reads by index.

#include "Schedule/InlineReads.h"

#include "diecast/Dialect/Analysis/Flatten.h"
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

bool diecast::readsEachOnce(OpOperand &operand) {
  auto op = cast<linalg::LinalgOp>(operand.getOwner());
  AffineMap map = op.getMatchingIndexingMap(&operand);
  return map.isProjectedPermutation(/*allowZeroInResults=*/true) &&
         llvm::all_of(
             llvm::enumerate(op.getStaticLoopRanges()), [&](auto loop) {
               return loop.value() == 1 || map.isFunctionOfDim(loop.index());
             });
}

/// The elementwise generic that runs `op` at most once for each element.
static linalg::GenericOp getElementwiseParent(Operation *op) {
  do
    op = op->getParentOp();
  while (isa<scf::IfOp>(op));
  auto parent = dyn_cast<linalg::GenericOp>(op);
  return parent && parent.isAllParallelLoops() ? parent : nullptr;
}

bool diecast::isElementwise(linalg::GenericOp op) {
  return op.getNumResults() == 1 && op.isAllParallelLoops() &&
         isMemoryEffectFree(op) && op.getRegionOutputArgs()[0].use_empty() &&
         op.getIndexingMapsArray().back().isPermutation();
}

static bool canInline(linalg::GenericOp op) {
  return isElementwise(op) &&
         llvm::all_of(op.getIndexingMapsArray(), [](AffineMap map) {
           return map.isProjectedPermutation(/*allowZeroInResults=*/true);
         });
}

/// Each result of `map` is one of its dimensions, or zero.
static Value createRead(OpBuilder &builder, Value tensor, AffineMap map,
                        ValueRange point) {
  SmallVector<Value> indices;
  for (AffineExpr axis : map.getResults())
    if (auto loop = dyn_cast<AffineDimExpr>(axis))
      indices.push_back(point[loop.getPosition()]);
    else
      indices.push_back(
          arith::ConstantIndexOp::create(builder, tensor.getLoc(), 0));
  return tensor::ExtractOp::create(builder, tensor.getLoc(), tensor, indices);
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

  SmallVector<Value> point = applyPermutationMap(
      inversePermutation(producer.getIndexingMapsArray().back()),
      ArrayRef<Value>(SmallVector<Value>(read.getIndices())));
  IRMapping values;
  for (OpOperand *input : producer.getDpsInputOperands()) {
    Value element = input->get();
    if (isa<TensorType>(element.getType()))
      element = createRead(rewriter, element,
                           producer.getMatchingIndexingMap(input), point);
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

namespace {

/// A generic's result, behind reshapes that only add or drop axes of size 1.
struct Reshaped {
  /// `map` gives the indices at which `value` is read.
  Reshaped(Value value, AffineMap map) : map(map) {
    Value source = value;
    for (; AffineMap step = getUnitReshapeMap(source.getDefiningOp());
         source = source.getDefiningOp()->getOperand(0)) {
      this->map = step.compose(this->map);
      isShared |= !source.hasOneUse();
    }
    isShared |= !source.hasOneUse();
    if (auto op = source.getDefiningOp<linalg::GenericOp>();
        op && source != value && canInline(op))
      producer = op;
  }

  /// Null if there is no such reshape, or no elementwise generic.
  linalg::GenericOp producer;
  /// Where the producer's result is read.
  AffineMap map;
  bool isShared = false;
};

} // namespace

/// Fusion stops at a reshape, so these two patterns read past one.
static LogicalResult readPastReshape(linalg::GenericOp op,
                                     PatternRewriter &rewriter) {
  SmallVector<AffineMap> maps = op.getIndexingMapsArray();
  if (!op.isAllParallelLoops() || !maps.back().isPermutation())
    return rewriter.notifyMatchFailure(op, "it is not elementwise");
  for (OpOperand *input : op.getDpsInputOperands()) {
    AffineMap &map = maps[input->getOperandNumber()];
    Reshaped read(input->get(), map);
    if (!read.producer ||
        ((read.isShared || !readsEachOnce(*input)) &&
         (read.producer.getNumDpsInputs() > 0 || !isCheap(read.producer))))
      continue;
    map = read.map;
    rewriter.modifyOpInPlace(op, [&] {
      input->set(read.producer.getResult(0));
      op.setIndexingMapsAttr(rewriter.getAffineMapArrayAttr(maps));
    });
    return success();
  }
  return rewriter.notifyMatchFailure(op, "no producer would then fuse");
}

static LogicalResult extractPastReshape(tensor::ExtractOp op,
                                        PatternRewriter &rewriter) {
  Reshaped read(op.getTensor(),
                rewriter.getMultiDimIdentityMap(op.getIndices().size()));
  if (!read.producer)
    return rewriter.notifyMatchFailure(op, "it reads no reshaped generic");
  rewriter.replaceOp(op, createRead(rewriter, read.producer.getResult(0),
                                    read.map, op.getIndices()));
  return success();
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
      .add(readPastReshape)
      .add(extractPastReshape)
      .add(foldIndexCasts)
      .add(foldBoundsCheck);
}
