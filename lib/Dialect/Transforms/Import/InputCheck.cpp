// Checks that a front end's IR is something that Diecast compiles.

#include "Import/InputCheck.h"

#include "diecast/Dialect/Analysis/Gradients.h"
#include "diecast/Dialect/Analysis/HostOps.h"
#include "diecast/Dialect/Analysis/Program.h"
#include "diecast/Dialect/IR/Annotations.h"
#include "diecast/Dialect/IR/Interfaces.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "llvm/ADT/StringSet.h"

using namespace mlir;
using namespace diecast;

static LogicalResult checkName(llvm::StringSet<> &taken, StringRef name,
                               Location location, StringRef what) {
  if (name.empty())
    return emitError(location)
           << "expected a name for this " << what << ", found an empty string";
  if (!taken.insert(name).second)
    return emitError(location)
           << "found the " << what << " name '" << name << "' twice";
  return success();
}

/// Parameters and their gradients are tensors that files hold. Other arguments
/// and results may be anything that a host has.
static LogicalResult checkFileType(Type type, Location location,
                                   const Twine &what) {
  if (isPlainTensor(type) && getDType(type))
    return success();
  return emitError(location)
         << "expected " << what
         << " to be a ranked tensor of f32, bf16, f16, f64, i1, i8, i16, i32 "
            "or i64, found "
         << type;
}

static LogicalResult checkArgument(func::FuncOp entry, BlockArgument argument,
                                   llvm::StringSet<> &taken) {
  unsigned index = argument.getArgNumber();
  Location loc = argument.getLoc();
  auto has = [&](StringRef name) { return !!entry.getArgAttr(index, name); };
  if (has(annotation::param) + has(annotation::buffer) +
          has(annotation::input) + has(annotation::state) >
      1)
    return emitError(loc) << "argument " << index
                          << " can be only one of diecast.param, "
                             "diecast.buffer, diecast.input and diecast.state";
  StringAttr name = getParameterName(entry, index);
  if (!name)
    return success();
  if (failed(checkFileType(argument.getType(), loc,
                           "parameter '" + name.getValue() + "'")))
    return failure();
  if (!cast<ShapedType>(argument.getType()).hasStaticShape())
    return emitError(loc) << "expected a static shape for parameter '"
                          << name.getValue() << "', found "
                          << argument.getType();
  return success(
      llvm::all_of(getParameterNames(entry, index), [&](StringRef each) {
        return succeeded(checkName(taken, each, loc, "parameter"));
      }));
}

/// Each state is one argument and one result, of one type.
static LogicalResult checkStates(func::FuncOp entry) {
  llvm::MapVector<StringAttr, Value> unmatched;
  for (BlockArgument argument : entry.getArguments())
    if (auto name = entry.getArgAttrOfType<StringAttr>(argument.getArgNumber(),
                                                       annotation::state))
      unmatched[name] = argument;
  for (auto [index, type] : llvm::enumerate(entry.getResultTypes())) {
    StringAttr name = getStateName(entry, index);
    if (!name)
      continue;
    if (entry.getResultAttr(index, annotation::output) ||
        entry.getResultAttr(index, annotation::grad))
      return emitError(entry.getLoc()) << "result " << index
                                       << " can be only one of diecast.output, "
                                          "diecast.grad and diecast.state";
    Value argument = std::exchange(unmatched[name], nullptr);
    if (!argument || argument.getType() != type)
      return emitError(entry.getLoc()) << "expected an argument of " << type
                                       << " with diecast.state = " << name
                                       << ", for result " << index << " alone";
  }
  for (auto [name, argument] : unmatched)
    if (argument)
      return emitError(argument.getLoc())
             << "expected a result with diecast.state = " << name
             << ", which is this argument's new value";
  return success();
}

static LogicalResult checkSignature(func::FuncOp entry) {
  llvm::StringSet<> parameters;
  for (BlockArgument argument : entry.getArguments())
    if (failed(checkArgument(entry, argument, parameters)))
      return failure();
  llvm::StringSet<> inputs;
  for (const std::string &name : getInputNames(entry))
    if (failed(checkName(inputs, name, entry.getLoc(), "input")))
      return failure();
  for (auto [index, type] : llvm::enumerate(entry.getResultTypes()))
    if (getGradientName(entry, index) &&
        failed(checkFileType(type, entry.getLoc(), "result " + Twine(index))))
      return failure();
  if (failed(checkStates(entry)) || failed(checkGradients(entry)))
    return failure();
  llvm::StringSet<> outputs;
  for (const std::string &name : getOutputNames(entry))
    if (failed(checkName(outputs, name, entry.getLoc(), "output")))
      return failure();
  return success();
}

/// Whether a host's op is what ViewOpInterface says that a view is.
static bool isProperView(Operation *op) {
  if (op->getNumOperands() == 0 || op->getNumResults() != 1)
    return false;
  auto source = dyn_cast<RankedTensorType>(op->getOperand(0).getType());
  auto result = dyn_cast<RankedTensorType>(op->getResult(0).getType());
  return source && result && isMemoryEffectFree(op) &&
         (source.getElementType() == result.getElementType() ||
          (hasPlainFloats(source) && hasPlainFloats(result)));
}

static LogicalResult checkOp(Operation *op) {
  if (isa_and_present<DiecastDialect>(op->getDialect()))
    return emitError(op->getLoc())
           << "expected upstream IR, found " << op->getName();
  if (isLeftToHost(op) && isa<linalg::LinalgOp, tensor::CastOp>(op))
    return success();
  if (isa<linalg::SoftmaxOp>(op) &&
      !isa<FloatType>(getElementTypeOrSelf(op->getOperand(0))))
    return emitError(op->getLoc(), "expected a softmax of floats");
  if (auto view = dyn_cast<ViewOpInterface>(op);
      view && view.isView() && !isProperView(op))
    return emitError(op->getLoc())
           << "'" << op->getName()
           << "' says that it is a view, so expected no side effects, and one "
              "result that is a ranked tensor like its first operand, in the "
              "same dtype unless both are f32, bf16 or f16";
  return success();
}

LogicalResult diecast::checkInput(func::FuncOp entry) {
  auto check = [](Operation *op) { return WalkResult(checkOp(op)); };
  return failure(failed(checkSignature(entry)) ||
                 entry.walk(check).wasInterrupted());
}
