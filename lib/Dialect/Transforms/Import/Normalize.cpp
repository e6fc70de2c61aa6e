// Gives each thing that front ends spell in many ways one spelling.

#include "Import/Normalize.h"

#include "Import/Unfuse.h"
#include "diecast/Dialect/Analysis/Builders.h"
#include "diecast/Dialect/Analysis/Contraction.h"
#include "diecast/Dialect/Analysis/HostOps.h"
#include "diecast/Dialect/Analysis/Views.h"
#include "diecast/Dialect/IR/Annotations.h"
#include "diecast/Dialect/IR/Interfaces.h"
#include "diecast/Dialect/Transforms/Import/Constants.h"
#include "diecast/Dialect/Transforms/Import/Picks.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"

using namespace mlir;
using namespace diecast;

/// Spells a reshape as a collapse and an expansion, which have static axes that
/// analyses can follow.
static void splitReshape(tensor::ReshapeOp reshape) {
  if (isLeftToHost(reshape))
    return;
  OpBuilder builder(reshape);
  Location loc = reshape.getLoc();
  auto type = cast<RankedTensorType>(reshape.getType());
  auto groupAll = [](int64_t rank) {
    return SmallVector<ReassociationIndices>(
        rank > 0, llvm::to_vector<2>(llvm::seq(rank)));
  };
  Value value = reshape.getSource();
  int64_t rank = cast<ShapedType>(value.getType()).getRank();
  if (rank > 1)
    value =
        tensor::CollapseShapeOp::create(builder, loc, value, groupAll(rank));
  if (rank == 0)
    value = tensor::ExpandShapeOp::create(builder, loc, type.clone({1}), value,
                                          groupAll(0));
  int64_t size =
      type.hasStaticShape() ? type.getNumElements() : ShapedType::kDynamic;
  value = castTensor(builder, value, type.clone({size}));

  SmallVector<OpFoldResult> sizes;
  for (auto [axis, extent] : llvm::enumerate(type.getShape())) {
    if (ShapedType::isStatic(extent)) {
      sizes.push_back(builder.getIndexAttr(extent));
      continue;
    }
    Value position = arith::ConstantIndexOp::create(builder, loc, axis);
    sizes.push_back(getValueOrCreateCastToIndexLike(
        builder, loc, builder.getIndexType(),
        builder.createOrFold<tensor::ExtractOp>(loc, reshape.getShape(),
                                                position)));
  }
  if (type.getRank() == 0)
    value = tensor::CollapseShapeOp::create(builder, loc, value, groupAll(0));
  if (type.getRank() > 1)
    value = tensor::ExpandShapeOp::create(builder, loc, type, value,
                                          groupAll(type.getRank()), sizes);
  reshape.replaceAllUsesWith(value);
  reshape.erase();
}

/// Upstream takes a map's destination to be unread, even if its body reads it.
static void generalizeReadingMap(linalg::MapOp op) {
  if (!op.getBody()->getArguments().back().use_empty() && !isLeftToHost(op))
    generalize(op);
}

/// A tensor that only lends its shape to a destination is not used by that op.
static void detachDestinations(DestinationStyleOpInterface op) {
  if (isLeftToHost(op))
    return;
  OpBuilder builder(op);
  for (OpOperand &init : op.getDpsInitsMutable())
    if (isOverwritten(init) && !init.get().getDefiningOp<tensor::EmptyOp>())
      init.set(createEmptyLike(builder, init.get(),
                               getElementTypeOrSelf(init.get())));
}

/// Builds the tensor op `Op`, which belongs where `origin` does.
template <typename Op, typename... Arguments>
static Value createBeside(OpBuilder &builder, Operation *origin,
                          Arguments... arguments) {
  Op op = Op::create(builder, origin->getLoc(), arguments...);
  copyAnnotations(origin, op);
  return op;
}

/// Moves the narrowing of an operand out of what may be a contraction.
static void hoistNarrowings(linalg::LinalgOp op) {
  if (op.getNumDpsInputs() != 2 || op.getNumReductionLoops() == 0 ||
      isLeftToHost(op))
    return;
  for (unsigned index : {0, 1}) {
    BlockArgument element = op.getBlock()->getArgument(index);
    auto type = dyn_cast<RankedTensorType>(op->getOperand(index).getType());
    if (!type || !element.hasOneUse())
      continue;
    auto narrowing = dyn_cast<arith::TruncFOp>(*element.user_begin());
    if (!narrowing)
      continue;
    op = generalize(op);
    OpBuilder builder(op);
    op->setOperand(index, createBeside<arith::TruncFOp>(
                              builder, op, type.clone(narrowing.getType()),
                              op->getOperand(index)));
    element.setType(narrowing.getType());
    narrowing.replaceAllUsesWith(Value(element));
    narrowing.erase();
  }
}

/// Makes a contraction sum from zero in fp32, whatever its destination.
static void isolateSum(linalg::LinalgOp op) {
  if (!isContraction(op))
    return;
  Value start = op.getDpsInits()[0];
  Value sum = op->getResult(0);
  Type type = sum.getType();
  SmallVector<OpOperand *> users(llvm::make_pointer_range(sum.getUses()));
  setContractionOperands(op, op->getOperand(0), op->getOperand(1));

  OpBuilder builder(op.getContext());
  builder.setInsertionPointAfter(op);
  bool isNarrow = sum.getType() != type;
  if (!isZeroOrUndefined(start)) {
    if (isNarrow)
      start = createBeside<arith::ExtFOp>(builder, op, sum.getType(), start);
    sum = createBeside<arith::AddFOp>(builder, op, sum, start);
  }
  if (isNarrow)
    sum = createBeside<arith::TruncFOp>(builder, op, type, sum);
  for (OpOperand *user : users)
    user->set(sum);
}

static void hoistBias(linalg::LinalgOp op) {
  if (OpOperand *sum =
          isContraction(op) ? findOnlyConsumer(op->getResult(0)) : nullptr)
    splitBias(*sum, viewsParameter);
}

/// With fast-math flags, upstream folds a narrowing and the widening after it.
template <typename Cast> static void dropFastMath(Cast op) {
  op.removeFastmathAttr();
}

static WalkResult expandHostContraction(ContractionOpInterface op) {
  Operation *before = op->getPrevNode();
  OpBuilder builder(op);
  Value result = op.buildLinalg(builder);
  if (!result)
    return success();
  auto built = llvm::make_pointer_range(llvm::make_range(
      before ? std::next(before->getIterator()) : op->getBlock()->begin(),
      op->getIterator()));
  if (!llvm::equal(op->getResultTypes(), ArrayRef(result.getType())) ||
      llvm::none_of(built, isContraction))
    return emitError(op.getLoc())
           << "'" << op->getName()
           << "' says that it is a contraction, so expected it to build a "
              "linalg op that sums products of f32, bf16 or f16, and a value "
              "of its result's type";
  for (Operation *part : built)
    copyAnnotations(op, part);
  op->replaceAllUsesWith(ValueRange(result));
  op->erase();
  return success();
}

LogicalResult diecast::expandHostContractions(func::FuncOp entry) {
  return failure(entry.walk(expandHostContraction).wasInterrupted());
}

void diecast::normalize(func::FuncOp entry) {
  entry.walk(dropFastMath<arith::TruncFOp>);
  entry.walk(dropFastMath<arith::ExtFOp>);
  entry.walk(splitReshape);
  entry.walk(generalizeReadingMap);
  entry.walk(detachDestinations);
  entry.walk(specializeFill);
  entry.walk(hoistNarrowings);
  entry.walk(splitFactors);
  entry.walk(isolateSum);
  convertElementwiseToGenerics(entry);
  liftConstants(entry);
  simplifyDimsAndEraseDead(entry);
  entry.walk(hoistBias);
  simplifyDimsAndEraseDead(entry);
  formPicks(entry);
}
