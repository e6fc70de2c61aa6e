// Lays a contraction's activation out as the rows that a fused GEMM multiplies.

#include "Fuse/GemmInput.h"

#include "Fuse/GemmForm.h"
#include "diecast/Dialect/Analysis/Builders.h"
#include "diecast/Dialect/IR/Dialect.h"
#include "mlir/IR/AffineExprVisitor.h"

using namespace mlir;
using namespace diecast;

using Axis = StridedView::Axis;

/// Whether `index` is a sum of multiples of loops, in which each loop steps
/// over all that those with smaller steps reach.
static bool isOneToOne(AffineExpr index, ArrayRef<Axis> loops) {
  SimpleAffineExprFlattener flattener(loops.size(), /*numSymbols=*/0);
  if (!index.isPureAffine() || failed(flattener.walkPostOrder(index)) ||
      flattener.numLocals > 0)
    return false;
  SmallVector<Axis> terms;
  for (auto [loop, step] : llvm::zip(loops, flattener.operandExprStack.back()))
    if (step != 0 && loop.size != 1)
      terms.push_back({loop.size, std::abs(step)});
  llvm::sort(terms, [](Axis a, Axis b) { return a.stride < b.stride; });
  int64_t reach = 0;
  for (Axis term : terms) {
    if (term.stride <= reach)
      return false;
    reach = ShapedType::isDynamic(term.size)
                ? INT64_MAX
                : reach + term.stride * (term.size - 1);
  }
  return true;
}

static AffineMap getMap(OpOperand &operand) {
  return cast<linalg::LinalgOp>(operand.getOwner())
      .getMatchingIndexingMap(&operand);
}

bool diecast::readsEachOnce(OpOperand &input, ArrayRef<Axis> weight) {
  return llvm::all_of(getMap(input).getResults(), [&](AffineExpr index) {
    return isOneToOne(index, weight);
  });
}

/// Copies what `op` reads of `value` through `map`, with an axis for each of
/// the loops m and then k.
static Value copyPatches(OpBuilder &builder, linalg::LinalgOp op, Value value,
                         AffineMap map, const GemmLoops &loops,
                         ArrayRef<Axis> weight) {
  Location loc = op.getLoc();
  AffineMap result = op.getIndexingMapsArray().back();
  SmallVector<AffineExpr> renamed(map.getNumDims(),
                                  builder.getAffineConstantExpr(0));
  SmallVector<OpFoldResult> sizes;
  for (unsigned loop : llvm::concat<const unsigned>(loops.m, loops.k)) {
    renamed[loop] = builder.getAffineDimExpr(sizes.size());
    std::optional<unsigned> axis =
        result.getResultPosition(builder.getAffineDimExpr(loop));
    sizes.push_back(
        axis ? tensor::getMixedSize(builder, loc, op.getDpsInits()[0], *axis)
             : builder.getIndexAttr(weight[loop].size));
  }
  Value empty =
      tensor::EmptyOp::create(builder, loc, sizes, getElementTypeOrSelf(value));
  linalg::GenericOp copy = createElementwise(
      builder, loc, value, empty,
      [](OpBuilder &, ValueRange elements) { return elements[0]; });
  copy.setIndexingMapsAttr(builder.getAffineMapArrayAttr(
      {map.replaceDimsAndSymbols(renamed, {}, sizes.size(), 0),
       builder.getMultiDimIdentityMap(sizes.size())}));
  copyAnnotations(op, copy);
  return copy.getResult(0);
}

/// `map` without the sums' loops of one trip, if it then only permutes the axes
/// of `value`, and reads all of each. A 1x1 convolution so needs no patches.
static AffineMap findPermutation(Value value, AffineMap map,
                                 SmallVector<unsigned> &sums,
                                 ArrayRef<Axis> weight) {
  auto isLong = [&](unsigned loop) {
    return weight[loop].size != 1 ||
           llvm::is_contained(map.getResults(),
                              getAffineDimExpr(loop, map.getContext()));
  };
  AffineMap plain = map;
  for (unsigned loop : sums)
    if (!isLong(loop))
      plain = plain.replace(getAffineDimExpr(loop, map.getContext()),
                            getAffineConstantExpr(0, map.getContext()),
                            map.getNumDims(), 0);
  if (!plain.isProjectedPermutation() || llvm::none_of(sums, isLong))
    return {};
  // A convolution may leave the end of its input unread.
  for (auto [axis, size] :
       llvm::enumerate(cast<ShapedType>(value.getType()).getShape()))
    if (!isa<AffineDimExpr>(map.getResult(axis)) &&
        (ShapedType::isDynamic(size) ||
         size != weight[plain.getDimPosition(axis)].size))
      return {};
  sums = llvm::filter_to_vector(sums, isLong);
  return plain;
}

Value diecast::createGemmInput(OpBuilder &builder, OpOperand &operand,
                               const GemmLoops &loops, ArrayRef<Axis> weight) {
  Value input = operand.get();
  auto op = cast<linalg::LinalgOp>(operand.getOwner());
  // Upstream's fusion can leave a rounding here that is not to the compute
  // dtype.
  if (auto round = input.getDefiningOp<RoundOp>();
      round && getElementTypeOrSelf(op->getOperand(0)) ==
                   getElementTypeOrSelf(op->getOperand(1)))
    input = round.getSource();
  SmallVector<unsigned> sums = loops.k;
  if (AffineMap map = findPermutation(input, getMap(operand), sums, weight))
    input =
        orderAxes(builder, input, map,
                  llvm::to_vector(llvm::concat<const unsigned>(loops.m, sums)));
  else
    input = copyPatches(builder, op, input, getMap(operand), loops, weight);
  auto type = cast<RankedTensorType>(input.getType());
  SmallVector<int64_t> shape(type.getShape().take_front(loops.m.size()));
  for (unsigned loop : sums)
    shape.push_back(weight[loop].size);
  input = castTensor(builder, input, type.clone(shape));
  if (sums.size() == 1)
    return input;
  return tensor::CollapseShapeOp::create(
      builder, input.getLoc(), input,
      groupTrailing(loops.m.size(), shape.size()));
}
