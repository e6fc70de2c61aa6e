// Finds what reads a tensor, and tells what kind of reader it is.

#include "diecast/Dialect/Analysis/Consumers.h"

#include "diecast/Dialect/Analysis/Contraction.h"
#include "diecast/Dialect/Analysis/Views.h"

using namespace mlir;
using namespace diecast;

SmallVector<OpOperand *> diecast::findConsumers(Value value) {
  SmallVector<OpOperand *> consumers;
  for (OpOperand &use : value.getUses()) {
    if (feedsView(use))
      consumers.append(findConsumers(use.getOwner()->getResult(0)));
    else
      consumers.push_back(&use);
  }
  return consumers;
}

bool diecast::isFactor(OpOperand *operand) {
  return operand->getOperandNumber() < 2 && isContraction(operand->getOwner());
}

size_t diecast::countBatchAxes(Value table) {
  auto type = cast<RankedTensorType>(table.getType());
  return type.getRank() == 3 && type.getDimSize(0) == 1;
}

bool diecast::looksUpRows(Operation *op) {
  auto extract = dyn_cast<tensor::ExtractOp>(op);
  if (!extract || extract.getIndices().size() < 2 ||
      !extract->getParentOfType<linalg::LinalgOp>())
    return false;
  Value row = extract.getIndices()[countBatchAxes(extract.getTensor())];
  return !getConstantIntValue(row) && !row.getDefiningOp<linalg::IndexOp>() &&
         extract.getIndices().back().getDefiningOp<linalg::IndexOp>();
}

bool diecast::isStack(Value value) {
  auto type = dyn_cast<RankedTensorType>(value.getType());
  return type && type.getRank() - llvm::count(type.getShape(), 1) > 2;
}

bool diecast::looksUpFactors(Operation *lookup) {
  auto op = lookup->getParentOfType<linalg::LinalgOp>();
  return isStack(getViewRoot(lookup->getOperand(0))) &&
         op->getNumResults() == 1 &&
         llvm::any_of(findConsumers(op->getResult(0)), isFactor);
}

bool diecast::isFloatMatrix(Value value) {
  auto type = dyn_cast<RankedTensorType>(value.getType());
  return type && isa<FloatType>(type.getElementType()) &&
         llvm::count_if(type.getShape(),
                        [](int64_t extent) { return extent > 1; }) >= 2;
}
