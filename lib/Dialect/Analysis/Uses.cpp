// Follows a diecast.use to its consumer, and back.

#include "diecast/Dialect/Analysis/Uses.h"

#include "diecast/Dialect/Analysis/Contraction.h"
#include "diecast/Dialect/Analysis/Views.h"
#include "diecast/Dialect/IR/Annotations.h"

using namespace mlir;
using namespace diecast;

LogicalResult diecast::checkUses(func::FuncOp entry) {
  for (UseOp use : entry.getOps<UseOp>())
    if (!findOnlyConsumer(use))
      return use.emitOpError("must reach exactly one consumer; run no other "
                             "pass between Diecast's");
  return success();
}

OpOperand &diecast::getConsumer(UseOp use) { return *findOnlyConsumer(use); }

UseOp diecast::getUse(Value value, Kind kind) {
  auto use = getViewRoot(value).getDefiningOp<UseOp>();
  return use && use.getKind() == kind ? use : nullptr;
}

Encoding diecast::getGatheredEncoding(ParamOp parameter, Operation *reader) {
  Encoding rowwise = parameter.getEncoding(parameter.getGatherAttr());
  auto axes = reader->getAttrOfType<DenseI64ArrayAttr>(annotation::channels);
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
