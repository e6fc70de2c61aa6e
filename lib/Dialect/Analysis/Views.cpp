// Ops that rearrange or convert values without computing new ones.

#include "diecast/Dialect/Analysis/Views.h"

#include "diecast/Dialect/Analysis/HostOps.h"
#include "diecast/Dialect/IR/Annotations.h"
#include "diecast/Dialect/IR/Interfaces.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"

using namespace mlir;
using namespace diecast;

bool diecast::isReshape(Operation *op) {
  return isa<tensor::CastOp, tensor::CollapseShapeOp, tensor::ExpandShapeOp>(
      op);
}

OpOperand *diecast::getViewSource(Operation *op) {
  auto view = dyn_cast_if_present<ViewOpInterface>(op);
  return view && view.isView() && !isLeftToHost(op) ? &op->getOpOperand(0)
                                                    : nullptr;
}

bool diecast::feedsView(OpOperand &operand) {
  return getViewSource(operand.getOwner()) == &operand;
}

bool diecast::isConversion(Operation *view) {
  return getElementTypeOrSelf(view->getOperand(0)) !=
         getElementTypeOrSelf(view->getResult(0));
}

SmallVector<Operation *> diecast::getViewChain(Value value) {
  SmallVector<Operation *> chain;
  while (OpOperand *source = getViewSource(value.getDefiningOp())) {
    chain.push_back(source->getOwner());
    value = source->get();
  }
  std::reverse(chain.begin(), chain.end());
  return chain;
}

Value diecast::getViewRoot(Value value) {
  SmallVector<Operation *> chain = getViewChain(value);
  return chain.empty() ? value : chain.front()->getOperand(0);
}

bool diecast::viewsParameter(Value value) {
  auto root = dyn_cast<BlockArgument>(getViewRoot(value));
  auto function =
      root ? dyn_cast<func::FuncOp>(root.getOwner()->getParentOp()) : nullptr;
  return function &&
         function.getArgAttr(root.getArgNumber(), annotation::param);
}

OpOperand *diecast::findOnlyConsumer(Value value) {
  while (value.hasOneUse()) {
    OpOperand &use = *value.use_begin();
    if (!feedsView(use))
      return &use;
    value = use.getOwner()->getResult(0);
  }
  return nullptr;
}

std::optional<StridedView> diecast::getStridedView(Value value) {
  auto root = dyn_cast<RankedTensorType>(getViewRoot(value).getType());
  if (!root || !root.hasStaticShape() || root.getNumElements() == 0)
    return std::nullopt;
  std::optional<StridedView> view =
      StridedView{0, *splitAxis({root.getNumElements(), 1}, root.getShape())};
  for (Operation *op : getViewChain(value))
    if (view)
      view = cast<ViewOpInterface>(op).applyTo(*view);
  return view;
}

std::optional<StridedView> diecast::getLoopView(OpOperand &operand) {
  std::optional<StridedView> view = getStridedView(operand.get());
  if (!view)
    return std::nullopt;
  auto loops = getLoopAxes(operand, view->axes);
  if (!loops)
    return std::nullopt;
  return StridedView{view->offset, *loops};
}
