// Moves the part of a linalg op's body that computes one value into a generic.

#include "diecast/Dialect/Analysis/ElementSlice.h"

#include "diecast/Dialect/Analysis/Builders.h"
#include "mlir/IR/IRMapping.h"

using namespace mlir;
using namespace diecast;

ElementSlice::ElementSlice(linalg::LinalgOp op, Value element)
    : op(op), element(element), operands(op->getNumOperands()),
      loops(op.getNumLoops()) {
  add(element);
}

void ElementSlice::add(Value value) {
  if (value.getParentBlock() != op.getBlock())
    return;
  if (auto argument = dyn_cast<BlockArgument>(value))
    operands.set(argument.getArgNumber());
  else
    add(value.getDefiningOp());
}

void ElementSlice::add(Operation *step) {
  if (!steps.insert(step).second)
    return;
  step->walk([&](Operation *nested) {
    if (auto index = dyn_cast<linalg::IndexOp>(nested);
        index && index->getParentOfType<linalg::LinalgOp>() == op)
      loops.set(index.getDim());
    for (Value operand : nested->getOperands())
      add(operand);
  });
}

bool ElementSlice::adopt(Operation *step) {
  ElementSlice larger = *this;
  larger.add(step);
  if (larger.operands != operands || larger.loops != loops ||
      isa<BlockArgument>(element))
    return false;
  steps = larger.steps;
  return true;
}

SmallVector<OpOperand *> ElementSlice::getInputs() const {
  return llvm::map_to_vector(operands.set_bits(), [&](unsigned number) {
    return &op->getOpOperand(number);
  });
}

bool ElementSlice::variesAlong(unsigned loop) const {
  return loops[loop] || llvm::any_of(getInputs(), [&](OpOperand *input) {
           return op.getMatchingIndexingMap(input).isFunctionOfDim(loop);
         });
}

/// There is an axis for each distinct index, so the input of a convolution
/// keeps its shape. They are in the order of the input that has the most.
std::optional<SmallVector<ElementSlice::Axis>> ElementSlice::findAxes() const {
  SmallVector<OpOperand *> inputs = getInputs();
  llvm::sort(inputs, [&](OpOperand *a, OpOperand *b) {
    return std::pair(op.getRank(b), a) < std::pair(op.getRank(a), b);
  });
  SmallVector<Axis> axes;
  auto find = [&](AffineExpr index) {
    return llvm::find_if(axes, [&](Axis axis) { return axis.index == index; });
  };
  for (OpOperand *input : inputs)
    for (auto [position, index] :
         llvm::enumerate(op.getMatchingIndexingMap(input).getResults())) {
      if (isa<AffineConstantExpr>(index))
        continue;
      Axis *known = find(index);
      // Such an index need not reach the end of its axis.
      if (!isa<AffineDimExpr>(index) &&
          (loops.any() ||
           (known != axes.end() && cast<ShapedType>(known->tensor.getType())
                                           .getDimSize(known->position) !=
                                       op.getShape(input)[position])))
        return std::nullopt;
      if (known == axes.end())
        axes.push_back({index, input->get(), unsigned(position)});
    }
  for (unsigned loop : loops.set_bits()) {
    Axis axis{getAffineDimExpr(loop, op.getContext()), {}, 0};
    if (find(axis.index) != axes.end())
      continue;
    if (failed(op.mapIterationSpaceDimToOperandDim(loop, axis.tensor,
                                                   axis.position)))
      return std::nullopt;
    axes.push_back(axis);
  }
  return axes;
}

bool ElementSlice::canOutline() const {
  return findAxes() && llvm::all_of(getInputs(), [&](OpOperand *operand) {
           return op.isDpsInput(operand);
         });
}

std::pair<Value, AffineMap> ElementSlice::outline(OpBuilder &builder) const {
  SmallVector<OpOperand *> inputs = getInputs();
  if (steps.empty() && inputs.size() == 1 && !op.isScalar(inputs[0]))
    return {inputs[0]->get(), op.getMatchingIndexingMap(inputs[0])};
  Location loc = op.getLoc();
  MLIRContext *context = op.getContext();
  SmallVector<AffineExpr> indices;
  SmallVector<OpFoldResult> sizes;
  DenseMap<AffineExpr, AffineExpr> renamed;
  SmallVector<Axis> axes = *findAxes();
  for (Axis axis : axes) {
    renamed[axis.index] = builder.getAffineDimExpr(indices.size());
    indices.push_back(axis.index);
    sizes.push_back(
        tensor::getMixedSize(builder, loc, axis.tensor, axis.position));
  }
  SmallVector<Value> tensors, elements;
  SmallVector<AffineMap> maps;
  for (OpOperand *input : inputs) {
    tensors.push_back(input->get());
    elements.push_back(op.getMatchingBlockArgument(input));
    auto results = llvm::map_to_vector(
        op.getMatchingIndexingMap(input).getResults(),
        [&](AffineExpr index) { return renamed.lookup_or(index, index); });
    maps.push_back(AffineMap::get(axes.size(), 0, results, context));
  }
  maps.push_back(builder.getMultiDimIdentityMap(axes.size()));
  auto compute = [&](OpBuilder &nested, ValueRange arguments) {
    IRMapping values;
    values.map(elements, arguments);
    for (Operation &step : *op.getBlock())
      if (steps.contains(&step))
        nested.clone(step, values);
    return values.lookupOrDefault(element);
  };
  linalg::GenericOp generic = createElementwise(
      builder, loc, tensors,
      tensor::EmptyOp::create(builder, loc, sizes, element.getType()), compute);
  generic.setIndexingMapsAttr(builder.getAffineMapArrayAttr(maps));
  generic.walk([&](linalg::IndexOp index) {
    if (index->getParentOfType<linalg::LinalgOp>() == generic)
      index.setDim(
          cast<AffineDimExpr>(renamed[builder.getAffineDimExpr(index.getDim())])
              .getPosition());
  });
  copyAnnotations(op, generic);
  return {generic.getResult(0),
          AffineMap::get(op.getNumLoops(), 0, indices, context)};
}
