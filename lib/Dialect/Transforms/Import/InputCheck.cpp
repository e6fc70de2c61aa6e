// Checks that a front end's IR is something that Diecast compiles.

#include "Import/InputCheck.h"

#include "diecast/Dialect/Analysis/Gradients.h"
#include "diecast/Dialect/Analysis/Program.h"
#include "diecast/Dialect/IR/Annotations.h"
#include "mlir/Dialect/Bufferization/IR/BufferizableOpInterface.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/IR/IRMapping.h"
#include "llvm/ADT/StringSet.h"

using namespace mlir;
using namespace diecast;

static FailureOr<func::FuncOp> chooseEntry(ModuleOp module, StringRef name) {
  SmallVector<func::FuncOp> candidates;
  SmallVector<StringRef> names;
  for (auto function : module.getOps<func::FuncOp>()) {
    if (function.isExternal())
      continue;
    names.push_back(function.getName());
    if (name.empty() ? function.isPublic() : function.getName() == name)
      candidates.push_back(function);
  }
  if (candidates.size() == 1)
    return candidates.front();
  InFlightDiagnostic error = emitError(module.getLoc());
  if (name.empty())
    error << "expected one public function, found " << candidates.size();
  else
    error << "found no function '" << name << "'";
  if (!names.empty())
    error << "; choose one of " << llvm::join(names, ", ") << " with --entry";
  return error;
}

static LogicalResult checkOneBlock(func::FuncOp function) {
  if (function.getBody().hasOneBlock())
    return success();
  return emitError(function.getLoc())
         << "function '" << function.getName()
         << "' has branches, which are unsupported; write them with scf";
}

/// An inlined op runs in its call's scope, unless it has its own, and is called
/// from the functions of both.
static void inheritAnnotations(Operation *call, Operation *op) {
  if (call->hasAttr(annotation::scope) && !op->hasAttr(annotation::scope))
    op->setAttr(annotation::scope, call->getAttr(annotation::scope));
  SmallVector<Attribute> functions;
  for (Operation *holder : {call, op})
    if (auto list = holder->getAttrOfType<ArrayAttr>(annotation::functions))
      llvm::append_range(functions, list);
  if (!functions.empty())
    op->setAttr(annotation::functions,
                ArrayAttr::get(op->getContext(), functions));
}

/// Upstream's inliner would also canonicalise, which drops attributes.
static LogicalResult inlineCalls(func::FuncOp function, SymbolTable &symbols,
                                 SmallVector<func::FuncOp> &callers) {
  if (failed(checkOneBlock(function)))
    return failure();
  callers.push_back(function);
  WalkResult result = function.walk([&](func::CallOp call) -> WalkResult {
    auto callee = symbols.lookup<func::FuncOp>(call.getCallee());
    if (!callee || callee.isExternal() || llvm::is_contained(callers, callee))
      return emitError(call.getLoc())
             << "unsupported call: '" << call.getCallee()
             << "' is recursive or has no body";
    if (failed(inlineCalls(callee, symbols, callers)))
      return failure();
    IRMapping values;
    values.map(callee.getArguments(), call.getOperands());
    OpBuilder builder(call);
    for (Operation &op : callee.front().without_terminator()) {
      Operation *copy = builder.clone(op, values);
      inheritAnnotations(call, copy);
    }
    for (auto [result, value] :
         llvm::zip(call.getResults(), callee.front().back().getOperands()))
      result.replaceAllUsesWith(values.lookup(value));
    call.erase();
    return success();
  });
  callers.pop_back();
  return failure(result.wasInterrupted());
}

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

static LogicalResult checkFileType(Type type, Location location,
                                   const Twine &what) {
  auto tensor = dyn_cast<RankedTensorType>(type);
  if (tensor && !tensor.getEncoding() && getDType(tensor))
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
  if (failed(
          checkFileType(argument.getType(), loc, "argument " + Twine(index))))
    return failure();
  if (has(annotation::param) + has(annotation::buffer) +
          has(annotation::input) + has(annotation::state) >
      1)
    return emitError(loc) << "argument " << index
                          << " can be only one of diecast.param, "
                             "diecast.buffer, diecast.input and diecast.state";
  StringAttr name = getParameterName(entry, index);
  if (!name)
    return success();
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
    if (failed(checkFileType(type, entry.getLoc(), "result " + Twine(index))))
      return failure();
  if (failed(checkStates(entry)) || failed(checkGradients(entry)))
    return failure();
  llvm::StringSet<> outputs;
  for (const std::string &name : getOutputNames(entry))
    if (failed(checkName(outputs, name, entry.getLoc(), "output")))
      return failure();
  return success();
}

static LogicalResult checkOp(Operation *op) {
  if (isa_and_present<DiecastDialect>(op->getDialect()))
    return emitError(op->getLoc())
           << "expected upstream IR, found " << op->getName();
  if (isa<linalg::SoftmaxOp>(op) &&
      !isa<FloatType>(getElementTypeOrSelf(op->getOperand(0))))
    return emitError(op->getLoc(), "expected a softmax of floats");
  if (auto narrowing = dyn_cast<arith::TruncFOp>(op))
    if (auto mode = narrowing.getRoundingmode();
        mode && mode != arith::RoundingMode::to_nearest_even)
      return emitError(op->getLoc())
             << "unsupported rounding mode " << stringifyEnum(*mode)
             << "; Diecast rounds to nearest even";
  for (Type type : op->getResultTypes())
    if (isa<UnrankedTensorType, BaseMemRefType>(type))
      return emitError(op->getLoc())
             << "unsupported op '" << op->getName()
             << "': expected ranked tensors, found " << type;
  return success();
}

/// Upstream's search gives up at any unknown op that has a region.
static bool isReferenced(func::FuncOp entry, ModuleOp module) {
  auto check = [&](SymbolRefAttr symbol) {
    return WalkResult(
        failure(symbol.getRootReference() == entry.getNameAttr()));
  };
  return module
      .walk<WalkOrder::PreOrder>([&](Operation *op) {
        return op != module && op->hasTrait<OpTrait::SymbolTable>()
                   ? WalkResult::skip()
                   : op->getAttrDictionary().walk(check);
      })
      .wasInterrupted();
}

FailureOr<func::FuncOp> diecast::openEntry(ModuleOp module, StringRef name) {
  if (func::FuncOp compiled = findEntry(module))
    return emitError(compiled.getLoc())
           << "expected upstream IR, but this IR comes from "
           << compiled->getAttrOfType<StringAttr>(annotation::stage).getValue();
  FailureOr<func::FuncOp> entry = chooseEntry(module, name);
  SymbolTable symbols(module);
  SmallVector<func::FuncOp> callers;
  if (failed(entry) || failed(inlineCalls(*entry, symbols, callers)) ||
      failed(checkSignature(*entry)))
    return failure();
  if (isReferenced(*entry, module))
    return emitError(entry->getLoc())
           << "the entry function's signature will change, so nothing else "
              "can call it";
  if (entry->walk([](Operation *op) { return WalkResult(checkOp(op)); })
          .wasInterrupted())
    return failure();
  return entry;
}

static LogicalResult checkRunnableOp(Operation *op) {
  if (isa_and_present<DiecastDialect>(op->getDialect()) ||
      isa<cf::AssertOp, func::ReturnOp, tensor::EmptyOp>(op))
    return success();
  static constexpr StringLiteral dialects[] = {"affine", "arith", "linalg",
                                               "math",   "scf",   "tensor"};
  bool hasTensors =
      llvm::any_of(op->getOperandTypes(), llvm::IsaPred<TensorType>) ||
      llvm::any_of(op->getResultTypes(), llvm::IsaPred<TensorType>);
  if (!op->isRegistered() ||
      !llvm::is_contained(dialects, op->getName().getDialectNamespace()) ||
      (hasTensors && !isa<bufferization::BufferizableOpInterface>(op) &&
       !op->hasTrait<OpTrait::IsTerminator>()))
    return emitError(op->getLoc()) << "unsupported op '" << op->getName()
                                   << "'; docs/input.md lists what compiles";
  for (Type type : op->getResultTypes())
    if (!getDType(type) && !type.isSignlessInteger())
      return emitError(op->getLoc())
             << "unsupported type " << type << " in op '" << op->getName()
             << "'; docs/input.md lists the types that ops can compute in";
  return success();
}

LogicalResult diecast::checkRunnable(func::FuncOp entry) {
  return failure(entry.front()
                     .walk<WalkOrder::PreOrder>([](Operation *op) {
                       return WalkResult(checkRunnableOp(op));
                     })
                     .wasInterrupted());
}
