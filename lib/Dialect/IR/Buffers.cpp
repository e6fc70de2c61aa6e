// The effects of the ops that have a form on memrefs.

#include "diecast/Dialect/IR/Dialect.h"

#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace diecast;

using Effects = SmallVectorImpl<MemoryEffects::EffectInstance>;

/// The op writes all of `destination`, and reads its other memrefs. Numbers
/// that come from data can fail the run.
static void addEffects(OpOperand &destination, bool readsNumbers,
                       Effects &effects) {
  for (OpOperand &operand : destination.getOwner()->getOpOperands()) {
    if (!isa<MemRefType>(operand.get().getType()))
      continue;
    if (&operand == &destination)
      effects.emplace_back(MemoryEffects::Write::get(), &operand, /*stage=*/0,
                           /*effectOnFullRegion=*/true);
    else
      effects.emplace_back(MemoryEffects::Read::get(), &operand);
  }
  if (readsNumbers)
    effects.emplace_back(MemoryEffects::Write::get(), RunStatus::get());
}

void FusedGemmOp::getEffects(Effects &effects) {
  addEffects(getInitMutable(), getExperts() != nullptr, effects);
}

void DecodeOp::getEffects(Effects &effects) {
  addEffects(getDestinationMutable(), getIndices() != nullptr, effects);
}

LogicalResult DecodeOp::verify() {
  SmallVector<int64_t> shape(getSource().getType().getShape());
  if (getIndices()) {
    if (shape.size() != 2)
      return emitOpError("needs a table of rank 2");
    shape.erase(shape.begin());
    ArrayRef<int64_t> indices = getIndices().getType().getShape();
    shape.insert(shape.begin(), indices.begin(), indices.end());
  }
  if (failed(
          verifyCompatibleShape(shape, getDestination().getType().getShape())))
    return emitOpError("needs a destination in the shape of what it decodes");
  return success();
}
