// Adds a tied weight's further gradients to the first, so that none is copied.

#include "diecast/Dialect/Analysis/InPlace.h"

#include "diecast/Dialect/Analysis/Builders.h"
#include "diecast/Dialect/Analysis/Views.h"
#include "diecast/Dialect/IR/Dialect.h"

using namespace mlir;
using namespace diecast;

Operation *diecast::getUnsharedSource(Value value) {
  Operation *source = value.hasOneUse() ? value.getDefiningOp() : nullptr;
  return source && isReshape(source) ? getUnsharedSource(source->getOperand(0))
                                     : source;
}

static bool isReduced(Operation *op) {
  return llvm::any_of(op->getUsers(), [](Operation *user) {
    return isa<ReduceStartOp>(user) || (isReshape(user) && isReduced(user));
  });
}

Value diecast::accumulateInPlace(Operation *op) {
  auto sum = dyn_cast<linalg::GenericOp>(op);
  if (!sum || sum.getNumResults() != 1 || !isReduced(sum))
    return {};
  OpOperand *init = sum.getDpsInitOperand(0);
  if (!isOverwritten(*init))
    return {};
  for (OpOperand *input : sum.getDpsInputOperands()) {
    Value term = input->get();
    if (term.getType() != init->get().getType() ||
        sum.getMatchingIndexingMap(input) != sum.getMatchingIndexingMap(init) ||
        !isa_and_present<MatmulOp, TransposedMatmulOp>(getUnsharedSource(term)))
      continue;
    unsigned position = input->getOperandNumber();
    sum.getMatchingBlockArgument(input).replaceAllUsesWith(
        sum.getMatchingBlockArgument(init));
    sum.getBody()->eraseArgument(position);
    SmallVector<AffineMap> maps = sum.getIndexingMapsArray();
    maps.erase(maps.begin() + position);
    sum.setIndexingMapsAttr(Builder(sum).getAffineMapArrayAttr(maps));
    init->set(term);
    sum.getInputsMutable().erase(position);
    return term;
  }
  return {};
}
