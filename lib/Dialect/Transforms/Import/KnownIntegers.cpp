// Evaluates the integers that follow from constants, without changing the IR.

#include "Import/KnownIntegers.h"

#include "diecast/Dialect/Analysis/Views.h"
#include "mlir/Dialect/Utils/IndexingUtils.h"
#include "mlir/IR/Matchers.h"
#include "mlir/IR/OwningOpRef.h"

using namespace mlir;
using namespace diecast;

constexpr int64_t mostSteps = 2000;

/// A scalar has one. A type that is not of integers, or not static, has none.
static int64_t countIntegers(Type type) {
  auto tensor = dyn_cast<RankedTensorType>(type);
  if (!tensor)
    return type.isSignlessIntOrIndex();
  return tensor.hasStaticShape() &&
                 tensor.getElementType().isSignlessIntOrIndex()
             ? tensor.getNumElements()
             : 0;
}

static IntegerAttr getElement(Attribute constant, int64_t position) {
  if (auto dense = dyn_cast_if_present<DenseIntElementsAttr>(constant))
    return dense.getValues<IntegerAttr>()[position];
  return dyn_cast_if_present<IntegerAttr>(constant);
}

static IntegerAttr getStaticExtent(tensor::DimOp dim) {
  TensorType type = dim.getSource().getType();
  int64_t axis = dim.getConstantIndex().value_or(-1);
  if (!type.hasRank() || axis < 0 || axis >= type.getRank() ||
      type.isDynamicDim(axis))
    return {};
  return IntegerAttr::get(dim.getType(), type.getDimSize(axis));
}

IntegerAttr KnownIntegers::get(Value value) {
  stepsLeft = mostSteps;
  return countIntegers(value.getType()) == 1 ? evaluate(value, 0) : nullptr;
}

IntegerAttr KnownIntegers::read(Value tensor, ArrayRef<int64_t> indices) {
  auto type = dyn_cast<RankedTensorType>(tensor.getType());
  int64_t position = 0;
  if (type)
    for (auto [index, extent] : llvm::zip(indices, type.getShape())) {
      if (index < 0 || index >= extent)
        return {};
      position = position * extent + index;
    }
  return evaluate(tensor, position);
}

std::optional<KnownIntegers::Indices>
KnownIntegers::evaluateAll(ArrayRef<OpFoldResult> list) {
  Indices numbers;
  for (OpFoldResult item : list) {
    IntegerAttr number = isa<Value>(item)
                             ? evaluate(cast<Value>(item), 0)
                             : cast<IntegerAttr>(cast<Attribute>(item));
    // No tensor is so long, and products of smaller numbers cannot overflow.
    if (!number || !number.getValue().isSignedIntN(32))
      return std::nullopt;
    numbers.push_back(number.getInt());
  }
  return numbers;
}

IntegerAttr KnownIntegers::evaluateSlice(tensor::ExtractSliceOp op,
                                         ArrayRef<int64_t> indices) {
  std::optional<Indices> source = evaluateAll(op.getMixedOffsets());
  std::optional<Indices> strides = evaluateAll(op.getMixedStrides());
  if (!source || !strides)
    return {};
  llvm::SmallBitVector dropped = op.getDroppedDims();
  for (auto [axis, index, stride] : llvm::enumerate(*source, *strides))
    if (!dropped[axis])
      index += indices.consume_front() * stride;
  return read(op.getSource(), *source);
}

IntegerAttr KnownIntegers::evaluateLoops(OpResult result,
                                         ArrayRef<int64_t> indices) {
  auto op = cast<linalg::LinalgOp>(result.getOwner());
  AffineMap written = op.getIndexingMapMatchingResult(result);
  if (!written.isPermutation())
    return {};
  Indices point = inversePermutation(written).compose(indices);
  for (OpOperand *operand : op.getOpOperandsMatchingBBargs())
    if (op.payloadUsesValueFromOperand(operand))
      assume(op.getMatchingBlockArgument(operand),
             read(operand->get(),
                  op.getMatchingIndexingMap(operand).compose(point)));
  for (auto index : op.getBlock()->getOps<linalg::IndexOp>())
    assume(index, IntegerAttr::get(index.getType(), point[index.getDim()]));
  Operation *yield = op.getBlock()->getTerminator();
  return evaluate(yield->getOperand(result.getResultNumber()), 0);
}

IntegerAttr KnownIntegers::fold(Operation *op, int64_t position) {
  SmallVector<Attribute> operands;
  for (Value operand : op->getOperands()) {
    auto type = dyn_cast<RankedTensorType>(operand.getType());
    Attribute element = evaluate(operand, type ? position : 0);
    operands.push_back(element && type ? DenseElementsAttr::get(type, element)
                                       : element);
  }
  // A folder may rewrite its op for these operands, so it gets a copy.
  OwningOpRef<Operation *> copy = op->clone();
  SmallVector<OpFoldResult> results;
  if (failed(copy->fold(operands, results)) || --stepsLeft < 0)
    return {};
  if (results.empty())
    return fold(*copy, position);
  if (auto same = dyn_cast<Value>(results[0]))
    return evaluate(same, position);
  return getElement(cast<Attribute>(results[0]), position);
}

IntegerAttr KnownIntegers::evaluate(Value value, int64_t position) {
  if (position >= countIntegers(value.getType()) || --stepsLeft < 0)
    return {};
  Operation *op = value.getDefiningOp();
  if (!op || isa<linalg::IndexOp>(op))
    return assumed.lookup(value);
  if (Attribute constant; matchPattern(value, m_Constant(&constant)))
    return getElement(constant, position);
  if (isReshape(op))
    return evaluate(op->getOperand(0), position);
  if (isa<tensor::FromElementsOp>(op))
    return evaluate(op->getOperand(position), 0);
  if (auto extract = dyn_cast<tensor::ExtractOp>(op)) {
    auto indices = evaluateAll(getAsOpFoldResult(extract.getIndices()));
    return indices ? read(extract.getTensor(), *indices) : nullptr;
  }
  auto type = dyn_cast<RankedTensorType>(value.getType());
  Indices indices;
  if (type && type.getRank() > 0)
    indices = delinearize(position, computeStrides(type.getShape()));
  if (auto slice = dyn_cast<tensor::ExtractSliceOp>(op))
    return evaluateSlice(slice, indices);
  if (isa<linalg::LinalgOp>(op))
    return evaluateLoops(cast<OpResult>(value), indices);
  if (auto dim = dyn_cast<tensor::DimOp>(op))
    return getStaticExtent(dim);
  bool takesScalars =
      !type && llvm::none_of(op->getOperandTypes(), llvm::IsaPred<ShapedType>);
  return op->getNumResults() == 1 && op->getNumRegions() == 0 &&
                 (takesScalars || OpTrait::hasElementwiseMappableTraits(op))
             ? fold(op, position)
             : nullptr;
}
