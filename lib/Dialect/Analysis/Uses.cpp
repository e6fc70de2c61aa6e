// Follows a diecast.use to its consumer, and back.

#include "diecast/Dialect/Analysis/Uses.h"

#include "diecast/Dialect/Analysis/Contraction.h"
#include "diecast/Dialect/Analysis/Marks.h"
#include "diecast/Dialect/Analysis/Views.h"

using namespace mlir;
using namespace diecast;

LogicalResult diecast::checkUses(func::FuncOp entry) {
  SmallVector<UseOp> uses;
  entry.walk([&](UseOp use) { uses.push_back(use); });
  for (UseOp use : uses) {
    if (use->getParentOp() != entry)
      return use.emitOpError("must lie outside control flow; ")
             << runItBeforeImport;
    OpOperand *consumer = findOnlyConsumer(use);
    if (!consumer)
      return use.emitOpError("must reach exactly one consumer; ")
             << runItBeforeImport;
    if (use.getKind() == Kind::Weight && !isContraction(consumer->getOwner()))
      return use.emitOpError("is of a weight, so must reach a contraction; ")
             << runItBeforeImport;
  }
  return success();
}

OpOperand &diecast::getConsumer(UseOp use) { return *findOnlyConsumer(use); }

UseOp diecast::getUse(Value value, Kind kind) {
  auto use = getViewRoot(value).getDefiningOp<UseOp>();
  return use && use.getKind() == kind ? use : nullptr;
}

Encoding diecast::getGatheredEncoding(ParamOp parameter, Operation *reader) {
  Encoding rowwise = parameter.getEncoding(parameter.getGatherAttr());
  DenseI64ArrayAttr axes;
  if (auto use = dyn_cast<UseOp>(reader))
    axes = use.getChannelsAttr();
  else if (auto cast = dyn_cast<CastOp>(reader))
    axes = cast.getChannelsAttr();
  if (!axes || !rowwise.format.hasGroupsAlongContraction())
    return rowwise;
  std::vector<int64_t> channels;
  for (int64_t axis : llvm::seq(std::ssize(rowwise.shape)))
    if (llvm::is_contained(axes.asArrayRef(), axis))
      channels.push_back(axis);
  return Encoding::get(rowwise.shape, rowwise.format, channels);
}

UseOp diecast::getWeightUse(Operation *op) {
  if (!isContraction(op))
    return {};
  UseOp second = getUse(op->getOperand(1), Kind::Weight);
  return second ? second : getUse(op->getOperand(0), Kind::Weight);
}
