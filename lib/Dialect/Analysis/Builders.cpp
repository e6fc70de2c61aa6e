// Builds and retypes the small tensor ops that passes insert.

#include "diecast/Dialect/Analysis/Builders.h"

#include "diecast/Dialect/Analysis/HostOps.h"
#include "diecast/Dialect/Analysis/Views.h"
#include "diecast/Dialect/IR/Dialect.h"
#include "diecast/Dialect/IR/Interfaces.h"
#include "mlir/Dialect/MemRef/Transforms/Transforms.h"
#include "mlir/Dialect/Tensor/Utils/Utils.h"
#include "mlir/Dialect/Utils/IndexingUtils.h"
#include "mlir/IR/Iterators.h"
#include "mlir/Transforms/GreedyPatternRewriteDriver.h"

using namespace mlir;
using namespace diecast;

static Type withElement(Type type, Type element) {
  auto shaped = dyn_cast<ShapedType>(type);
  return shaped ? shaped.clone(element) : element;
}

Value diecast::convert(OpBuilder &builder, Value value, Type element) {
  if (getElementTypeOrSelf(value) == element)
    return value;
  return builder.createOrFold<RoundOp>(
      value.getLoc(), withElement(value.getType(), element), value);
}

bool diecast::isOverwritten(OpOperand &operand) {
  auto writer = dyn_cast<DestinationStyleOpInterface>(operand.getOwner());
  if (!writer || !writer.isDpsInit(&operand) ||
      !isa<RankedTensorType>(operand.get().getType()))
    return false;
  if (auto op = dyn_cast<linalg::LinalgOp>(*writer))
    return !op.payloadUsesValueFromOperand(&operand) &&
           op.getMatchingIndexingMap(&operand).isPermutation();
  return isa<linalg::SoftmaxOp, FusedGemmOp, LookupOp, MatmulOp,
             TransposedMatmulOp, AttentionOp>(writer) ||
         getViewSource(writer);
}

Value diecast::createEmptyLike(OpBuilder &builder, Value value, Type element) {
  Location loc = value.getLoc();
  SmallVector<Value> sizes;
  if (auto empty = value.getDefiningOp<tensor::EmptyOp>())
    sizes = empty.getDynamicSizes();
  else
    sizes = tensor::createDynamicDimValues(builder, loc, value);
  return tensor::EmptyOp::create(builder, loc,
                                 withElement(value.getType(), element), sizes);
}

Value diecast::createZeros(OpBuilder &builder, Value destination) {
  Location loc = destination.getLoc();
  Value zero = arith::ConstantOp::create(
      builder, loc, builder.getZeroAttr(getElementTypeOrSelf(destination)));
  return linalg::FillOp::create(builder, loc, zero, destination).getResult(0);
}

linalg::GenericOp
diecast::createElementwise(OpBuilder &builder, Location location,
                           ValueRange inputs, Value destination,
                           function_ref<Value(OpBuilder &, ValueRange)> body) {
  int64_t rank = cast<ShapedType>(destination.getType()).getRank();
  SmallVector<AffineMap> maps;
  for (Value input : inputs)
    maps.push_back(isa<ShapedType>(input.getType())
                       ? builder.getMultiDimIdentityMap(rank)
                       : AffineMap::get(rank, 0, builder.getContext()));
  maps.push_back(builder.getMultiDimIdentityMap(rank));
  return linalg::GenericOp::create(
      builder, location, destination.getType(), inputs, destination, maps,
      SmallVector<utils::IteratorType>(rank, utils::IteratorType::parallel),
      [&](OpBuilder &nested, Location loc, ValueRange arguments) {
        linalg::YieldOp::create(nested, loc,
                                body(nested, arguments.drop_back()));
      });
}

Value diecast::castTensor(OpBuilder &builder, Value value, Type type) {
  if (value.getType() == type)
    return value;
  return tensor::CastOp::create(builder, value.getLoc(), type, value);
}

Value diecast::transpose(OpBuilder &builder, Value value,
                         ArrayRef<int64_t> permutation) {
  if (isIdentityPermutation(permutation))
    return value;
  Location loc = value.getLoc();
  Value empty = tensor::EmptyOp::create(
      builder, loc,
      applyPermutation(tensor::getMixedSizes(builder, loc, value), permutation),
      getElementTypeOrSelf(value));
  return linalg::TransposeOp::create(builder, loc, value, empty, permutation)
      ->getResult(0);
}

void diecast::copyAnnotations(Operation *from, Operation *to) {
  for (NamedAttribute attribute : from->getDiscardableAttrs())
    if (attribute.getName().strref().starts_with("diecast."))
      to->setAttr(attribute.getName(), attribute.getValue());
}

static void replaceKeepingAnnotations(Operation *op, Operation *replacement) {
  copyAnnotations(op, replacement);
  op->replaceAllUsesWith(replacement);
  op->erase();
}

linalg::GenericOp diecast::generalize(linalg::LinalgOp op) {
  if (auto generic = dyn_cast<linalg::GenericOp>(*op))
    return generic;
  OpBuilder builder(op);
  SmallVector<Value> inputs = op.getDpsInputs();
  auto generic = linalg::GenericOp::create(
      builder, op.getLoc(), op->getResultTypes(), inputs, op.getDpsInits(),
      op.getIndexingMapsArray(), op.getIteratorTypesArray());
  generic.getRegion().takeBody(op->getRegion(0));
  replaceKeepingAnnotations(op, generic);
  return generic;
}

void diecast::convertElementwiseToGenerics(Operation *root) {
  root->walk([](Operation *op) {
    if (!OpTrait::hasElementwiseMappableTraits(op) ||
        op->getNumResults() != 1 || isLeftToHost(op) ||
        !isa<RankedTensorType>(op->getResult(0).getType()))
      return;
    OpBuilder builder(op);
    Type type = op->getResult(0).getType();
    Type element = getElementTypeOrSelf(type);
    Value empty = createEmptyLike(builder, op->getOperands().back(), element);
    auto generic = createElementwise(
        builder, op->getLoc(), op->getOperands(),
        castTensor(builder, empty, type),
        [&](OpBuilder &nested, ValueRange elements) {
          Operation *scalar = nested.clone(*op);
          scalar->setDiscardableAttrs(nested.getDictionaryAttr({}));
          scalar->setOperands(elements);
          scalar->getResult(0).setType(element);
          return scalar->getResult(0);
        });
    replaceKeepingAnnotations(op, generic);
  });
}

void diecast::setElementType(Value value, Type element) {
  value.setType(withElement(value.getType(), element));
}

void diecast::setDestination(linalg::LinalgOp op, unsigned index,
                             Value destination) {
  OpOperand *init = op.getDpsInitOperand(index);
  init->set(destination);
  op.getMatchingBlockArgument(init).setType(getElementTypeOrSelf(destination));
  op->getResult(index).setType(destination.getType());
}

Value diecast::retypeView(Operation *view, Value source) {
  Type element = getElementTypeOrSelf(source);
  view->setOperand(0, source);
  OpBuilder builder(view);
  if (auto writer = dyn_cast<DestinationStyleOpInterface>(view))
    for (OpOperand &init : writer.getDpsInitsMutable())
      init.set(createEmptyLike(builder, init.get(), element));
  setElementType(view->getResult(0), element);
  cast<ViewOpInterface>(view).updateDType();
  // A copy that only converted now has nothing to do.
  auto copy = dyn_cast<linalg::LinalgOp>(view);
  bool isIdentity =
      copy && source.getType() == view->getResult(0).getType() &&
      copy.getIndexingMapsArray()[0] == copy.getIndexingMapsArray()[1];
  return isIdentity ? source : view->getResult(0);
}

void diecast::simplifyDimsAndEraseDead(Operation *root) {
  MLIRContext *context = root->getContext();
  RewritePatternSet patterns(context);
  tensor::DimOp::getCanonicalizationPatterns(patterns, context);
  memref::populateResolveRankedShapedTypeResultDimsPatterns(patterns);
  SmallVector<Operation *> dims;
  root->walk([&](tensor::DimOp dim) { dims.push_back(dim); });
  // Dims that stay as they are still give the right value.
  (void)applyOpPatternsGreedily(
      dims, std::move(patterns),
      GreedyRewriteConfig().setStrictness(
          GreedyRewriteStrictness::ExistingAndNewOps));

  root->walk<WalkOrder::PostOrder, ReverseIterator>([&](Operation *op) {
    if (op != root && isOpTriviallyDead(op))
      op->erase();
  });
}
