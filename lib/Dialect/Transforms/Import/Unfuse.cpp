// Undoes what upstream's generalisation and fusion do to a product.

#include "Import/Unfuse.h"

#include "diecast/Dialect/Analysis/Builders.h"
#include "diecast/Dialect/Analysis/Contraction.h"
#include "diecast/Dialect/Analysis/ElementSlice.h"
#include "diecast/Dialect/Analysis/HostOps.h"
#include "diecast/Dialect/IR/Dialect.h"

using namespace mlir;
using namespace diecast;

void diecast::specializeFill(linalg::GenericOp op) {
  Value value =
      op.getNumResults() == 1 && !isLeftToHost(op) ? getFillValue(op) : nullptr;
  if (!value)
    return;
  OpBuilder builder(op);
  op->replaceAllUsesWith(
      linalg::FillOp::create(builder, op.getLoc(), value, op.getDpsInits()[0]));
  op.erase();
}

/// Whether one factor has a loop of the result to itself, and both have one of
/// the sum. The sum of a norm's squares has not, and is best left in one piece.
static bool isMatrixProduct(linalg::GenericOp op, const ElementSlice &lhs,
                            const ElementSlice &rhs) {
  bool hasOwn = false, hasShared = false;
  for (auto [loop, kind] : llvm::enumerate(op.getIteratorTypesArray())) {
    if (kind == utils::IteratorType::parallel)
      hasOwn |= lhs.variesAlong(loop) != rhs.variesAlong(loop);
    else
      hasShared |= lhs.variesAlong(loop) && rhs.variesAlong(loop);
  }
  return hasOwn && hasShared;
}

/// Whether a factor has a value for each term of each sum, though no input has,
/// as in the distances between all pairs of rows.
static bool outgrowsInputs(linalg::GenericOp op, const ElementSlice &factor) {
  auto loops = llvm::seq(op.getNumLoops());
  auto hasAllLoops = [&](OpOperand *input) {
    return getUnusedDimsBitVector(op.getMatchingIndexingMap(input)).none();
  };
  return llvm::all_of(
             loops, [&](unsigned loop) { return factor.variesAlong(loop); }) &&
         llvm::none_of(factor.getInputs(), hasAllLoops);
}

void diecast::splitFactors(linalg::GenericOp op) {
  Operation *multiply = findSummedProduct(op);
  if (!multiply || isContraction(op))
    return;
  std::array elements{skipWidening(multiply->getOperand(0)),
                      skipWidening(multiply->getOperand(1))};
  std::array factors{ElementSlice(op, elements[0]),
                     ElementSlice(op, elements[1])};
  // A check, such as that of a lookup's index, goes with the values it reads.
  for (Operation &step : op.getBody()->without_terminator())
    if (!isMemoryEffectFree(&step) && !factors[0].adopt(&step) &&
        !factors[1].adopt(&step))
      return;
  for (auto [element, factor] : llvm::zip(elements, factors))
    if (!hasPlainFloats(element.getType()) || !factor.canOutline() ||
        outgrowsInputs(op, factor))
      return;
  if (!isMatrixProduct(op, factors[0], factors[1]))
    return;

  OpBuilder builder(op);
  auto [lhs, lhsMap] = factors[0].outline(builder);
  auto [rhs, rhsMap] = factors[1].outline(builder);
  // Both factors may be one value, so the operands are set one by one.
  Block &body = *op.getBody();
  unsigned inputs = op.getNumDpsInputs();
  builder.setInsertionPoint(multiply);
  for (unsigned index : {0, 1}) {
    Value factor = body.insertArgument(inputs + index,
                                       elements[index].getType(), op.getLoc());
    Type wide = multiply->getOperand(index).getType();
    multiply->setOperand(
        index, factor.getType() == wide
                   ? factor
                   : arith::ExtFOp::create(builder, op.getLoc(), wide, factor));
  }
  for (Operation &step : llvm::make_early_inc_range(llvm::reverse(body)))
    if (step.use_empty() && !isa<linalg::YieldOp>(step))
      step.erase();
  body.eraseArguments(0, inputs);
  op.setIndexingMapsAttr(builder.getAffineMapArrayAttr(
      {lhsMap, rhsMap, op.getIndexingMapsArray().back()}));
  op.getInputsMutable().assign({lhs, rhs});
  op->removeAttr(linalg::LinalgDialect::kMemoizedIndexingMapsAttrName);
}

/// The loops of `sum`'s op in terms of the axes of `sum`, if the op reads each
/// of its elements.
static AffineMap invertAccess(OpOperand &sum) {
  auto op = cast<linalg::LinalgOp>(sum.getOwner());
  AffineMap map = op.getMatchingIndexingMap(&sum);
  if (!map.isProjectedPermutation(/*allowZeroInResults=*/true))
    return {};
  for (auto [index, size] : llvm::zip(map.getResults(), op.getShape(&sum)))
    if (!isa<AffineDimExpr>(index) && size != 1)
      return {};
  return inverseAndBroadcastProjectedPermutation(map);
}

/// One like `sum`. Its sizes come from the destination of `sum`'s op where they
/// can, since a `tensor.dim` would be a second reader of the sum.
static Value createDestination(OpBuilder &builder, OpOperand &sum) {
  auto op = cast<linalg::LinalgOp>(sum.getOwner());
  OpOperand *init = op.getDpsInitOperand(0);
  SmallVector<Value> sizes;
  for (auto [axis, index] :
       llvm::enumerate(op.getMatchingIndexingMap(&sum).getResults())) {
    if (ShapedType::isStatic(op.getShape(&sum)[axis]))
      continue;
    auto known = op.getMatchingIndexingMap(init).getResultPosition(index);
    sizes.push_back(builder.createOrFold<tensor::DimOp>(
        op.getLoc(), known ? init->get() : sum.get(), known.value_or(axis)));
  }
  return tensor::EmptyOp::create(builder, op.getLoc(), sum.get().getType(),
                                 sizes);
}

void diecast::splitBias(OpOperand &sum, function_ref<bool(Value)> isBias) {
  auto op = dyn_cast<linalg::GenericOp>(sum.getOwner());
  if (!op || isLeftToHost(op) || getOtherAddend(sum) ||
      !(op.isDpsInput(&sum) || op.isAllParallelLoops()))
    return;
  BlockArgument element = op.getMatchingBlockArgument(&sum);
  auto add = element.hasOneUse()
                 ? dyn_cast<arith::AddFOp>(*element.user_begin())
                 : nullptr;
  Value other = add ? add->getOperand(add.getLhs() == element) : nullptr;
  auto addend = add ? dyn_cast<BlockArgument>(skipWidening(other)) : nullptr;
  if (!addend || addend.getOwner() != op.getBody())
    return;
  OpOperand *bias = op.getMatchingOpOperand(addend);
  AffineMap loops = invertAccess(sum);
  if (!loops || !op.isDpsInput(bias) || !isBias(bias->get()))
    return;
  AffineMap biasMap = op.getMatchingIndexingMap(bias);
  for (auto [loop, size] : llvm::enumerate(op.getStaticLoopRanges()))
    if (size != 1 && biasMap.isFunctionOfDim(loop) &&
        !op.getMatchingIndexingMap(&sum).isFunctionOfDim(loop))
      return;

  OpBuilder builder(op);
  Type type = element.getType();
  linalg::GenericOp biased = createElementwise(
      builder, op.getLoc(), {sum.get(), bias->get()},
      createDestination(builder, sum),
      [&](OpBuilder &nested, ValueRange terms) {
        Value term = terms[1];
        if (term.getType() != type)
          term = arith::ExtFOp::create(nested, op.getLoc(), type, term);
        return arith::AddFOp::create(nested, op.getLoc(), terms[0], term);
      });
  AffineMap identity = builder.getMultiDimIdentityMap(loops.getNumDims());
  biased.setIndexingMapsAttr(builder.getAffineMapArrayAttr(
      {identity, biasMap.compose(loops), identity}));
  copyAnnotations(op, biased);
  sum.set(biased.getResult(0));
  add.replaceAllUsesWith(Value(element));
  add.erase();
  if (other != addend && other.use_empty())
    other.getDefiningOp()->erase();
  // An operand that nothing reads would count as a use of the parameter.
  if (!addend.use_empty())
    return;
  unsigned unused = addend.getArgNumber();
  SmallVector<AffineMap> maps = op.getIndexingMapsArray();
  maps.erase(maps.begin() + unused);
  op.setIndexingMapsAttr(builder.getAffineMapArrayAttr(maps));
  op.getInputsMutable().erase(unused);
  op.getBody()->eraseArgument(unused);
  op->removeAttr(linalg::LinalgDialect::kMemoizedIndexingMapsAttrName);
}
