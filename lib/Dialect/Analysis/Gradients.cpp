// The results that are gradients, and the ops that only they need.

#include "diecast/Dialect/Analysis/Gradients.h"

#include "diecast/Dialect/Analysis/Builders.h"
#include "diecast/Dialect/IR/Annotations.h"
#include "diecast/Support/GradientNames.h"
#include "diecast/Support/Spelling.h"

using namespace mlir;
using namespace diecast;

Gradients diecast::getGradients(func::FuncOp entry) {
  Gradients gradients;
  for (OpOperand &result : entry.front().getTerminator()->getOpOperands())
    if (StringAttr name = getGradientName(entry, result.getOperandNumber()))
      gradients[name] = &result;
  return gradients;
}

LogicalResult diecast::checkGradients(func::FuncOp entry) {
  llvm::StringMap<unsigned> arguments;
  for (unsigned index : llvm::seq(entry.getNumArguments()))
    for (const std::string &name : getParameterNames(entry, index))
      arguments[name] = index;

  DenseSet<unsigned> seen;
  for (auto [index, type] : llvm::enumerate(entry.getResultTypes())) {
    StringAttr name = getGradientName(entry, index);
    if (!name)
      continue;
    auto refuse = [&] {
      return emitError(entry.getLoc())
             << "result " << index << " is the gradient of '" << name.getValue()
             << "', ";
    };
    auto found = arguments.find(name);
    if (found == arguments.end()) {
      std::vector<std::string> names(arguments.keys().begin(),
                                     arguments.keys().end());
      std::optional<std::string> nearest = findNearest(name.str(), names);
      return refuse() << "but no parameter has that name"
                      << (nearest ? "; did you mean '" + *nearest + "'?" : "");
    }
    unsigned argument = found->second;
    auto expected = cast<RankedTensorType>(entry.getArgumentTypes()[argument]);
    if (entry.getArgAttr(argument, annotation::buffer) ||
        !hasPlainFloats(expected))
      return refuse() << "but only a diecast.param of f32, bf16 or f16 can be "
                         "trained";
    if (!hasPlainFloats(type) ||
        cast<ShapedType>(type).getShape() != expected.getShape())
      return refuse() << "so expected f32, bf16 or f16 in the shape of "
                      << expected << ", found " << type;
    if (entry.getResultAttr(index, annotation::output))
      return refuse() << "so it cannot also be a diecast.output";
    if (!seen.insert(argument).second)
      return refuse() << "which has one already; return the sum over its uses, "
                         "under any one of its names";
    entry.setResultAttr(index, annotation::grad,
                        getParameterName(entry, argument));
  }
  return success();
}

void diecast::dropFrozenGradients(func::FuncOp entry,
                                  ArrayRef<Parameter> parameters) {
  Gradients gradients = getGradients(entry);
  BitVector dropped(entry.getNumResults());
  for (const Parameter &parameter : parameters) {
    ParamOp op = parameter.op;
    if (OpOperand *gradient = gradients.lookup(op.getTensorName());
        gradient && op.getFrozen())
      dropped.set(gradient->getOperandNumber());
  }
  if (dropped.none())
    return;
  entry.front().getTerminator()->eraseOperands(dropped);
  // A func.func takes any list of results.
  (void)entry.eraseResults(dropped);
  simplifyDimsAndEraseDead(entry);
}

static bool isAnyGradient(func::FuncOp entry, unsigned result) {
  auto name = entry.getResultAttrOfType<StringAttr>(result, annotation::output);
  return getGradientName(entry, result) ||
         (name && name.getValue().starts_with(inputGradientPrefix));
}

Phases::Phases(func::FuncOp entry)
    : trains(llvm::any_of(llvm::seq(entry.getNumResults()), [&](unsigned i) {
        return isAnyGradient(entry, i);
      })) {
  if (!trains)
    return;
  auto need = [&](Value value) {
    if (Operation *source = value.getDefiningOp())
      forward.insert(getTopLevelOp(source));
  };
  for (OpOperand &result : entry.front().getTerminator()->getOpOperands())
    if (!isAnyGradient(entry, result.getOperandNumber()))
      need(result.get());
  for (size_t next = 0; next < forward.size(); ++next) {
    Operation *op = forward[next];
    if (!lastForward || lastForward->isBeforeInBlock(op))
      lastForward = op;
    op->walk([&](Operation *nested) {
      for (Value operand : nested->getOperands())
        need(operand);
    });
  }
}
