// The entry function and its parameters, as every pass finds them.

#include "diecast/Dialect/Analysis/Program.h"

#include "diecast/Dialect/IR/Annotations.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using namespace diecast;

func::FuncOp diecast::findEntry(ModuleOp module) {
  for (auto function : module.getOps<func::FuncOp>())
    if (function->hasAttr(annotation::stage) &&
        function.getBody().hasOneBlock())
      return function;
  return {};
}

FailureOr<func::FuncOp> diecast::requireStage(ModuleOp module, StringRef pass,
                                              ArrayRef<StringRef> after) {
  func::FuncOp entry = findEntry(module);
  StringRef last = "none of Diecast's passes";
  if (entry)
    last = entry->getAttrOfType<StringAttr>(annotation::stage);
  if (!entry || !llvm::is_contained(after, last))
    return emitError(module.getLoc())
           << pass << " needs the result of " << llvm::join(after, " or ")
           << ", but this IR comes from " << last;
  return entry;
}

FailureOr<func::FuncOp> diecast::enterStage(ModuleOp module, StringRef pass,
                                            ArrayRef<StringRef> after) {
  FailureOr<func::FuncOp> entry = requireStage(module, pass, after);
  if (succeeded(entry))
    (*entry)->setAttr(annotation::stage,
                      StringAttr::get(module.getContext(), pass));
  return entry;
}

StringAttr diecast::getParameterName(func::FuncOp entry, unsigned argument) {
  if (auto name =
          entry.getArgAttrOfType<StringAttr>(argument, annotation::param))
    return name;
  return entry.getArgAttrOfType<StringAttr>(argument, annotation::buffer);
}

std::vector<std::string> diecast::getParameterNames(func::FuncOp entry,
                                                    unsigned argument) {
  StringAttr name = getParameterName(entry, argument);
  if (!name)
    return {};
  std::vector<std::string> names{name.str()};
  if (auto aliases =
          entry.getArgAttrOfType<ArrayAttr>(argument, annotation::aliases))
    for (StringRef alias : aliases.getAsValueRange<StringAttr>())
      names.push_back(alias.str());
  return names;
}

StringAttr diecast::getGradientName(func::FuncOp entry, unsigned result) {
  return entry.getResultAttrOfType<StringAttr>(result, annotation::grad);
}

StringAttr diecast::getStateName(func::FuncOp entry, unsigned result) {
  return entry.getResultAttrOfType<StringAttr>(result, annotation::state);
}

static bool describes(ParamOp op, Type type) {
  if (auto stored = dyn_cast<StoredType>(type))
    return op.getStorage() &&
           stored.getEncoding() == op.getEncoding(op.getStorageAttr());
  return op.getType() == type;
}

FailureOr<std::vector<Parameter>> diecast::getParameters(func::FuncOp entry) {
  DenseMap<StringAttr, ParamOp> ops;
  for (ParamOp op : entry->getBlock()->getOps<ParamOp>())
    ops[op.getNameAttr()] = op;

  std::vector<Parameter> parameters;
  for (BlockArgument argument : entry.getArguments()) {
    unsigned index = argument.getArgNumber();
    StringAttr name = getParameterName(entry, index);
    if (!name)
      continue;
    ParamOp op = ops.lookup(name);
    if (!op || !describes(op, argument.getType()))
      return emitError(argument.getLoc())
             << "expected a diecast.param " << name << " that matches "
             << argument.getType();
    bool isBuffer = !entry.getArgAttr(index, annotation::param);
    parameters.push_back(
        {argument, op, isBuffer, getParameterNames(entry, index)});
  }
  return parameters;
}

std::vector<std::string> diecast::getInputNames(func::FuncOp entry) {
  std::vector<std::string> names;
  for (unsigned index : llvm::seq(entry.getNumArguments())) {
    if (getParameterName(entry, index))
      continue;
    auto name = entry.getArgAttrOfType<StringAttr>(index, annotation::input);
    if (!name)
      name = entry.getArgAttrOfType<StringAttr>(index, annotation::state);
    names.push_back(name ? name.str() : "input" + std::to_string(names.size()));
  }
  return names;
}

std::vector<std::string> diecast::getOutputNames(func::FuncOp entry) {
  std::vector<std::string> names;
  size_t numOutputs = 0;
  for (unsigned index : llvm::seq(entry.getNumResults())) {
    if (StringAttr parameter = getGradientName(entry, index)) {
      names.push_back("grad." + parameter.str());
      continue;
    }
    if (StringAttr state = getStateName(entry, index)) {
      names.push_back(state.str());
      continue;
    }
    auto name =
        entry.getResultAttrOfType<StringAttr>(index, annotation::output);
    names.push_back(name ? name.str() : "output" + std::to_string(numOutputs));
    ++numOutputs;
  }
  return names;
}

void diecast::updateSignature(func::FuncOp function) {
  Block &body = function.front();
  function.setType(FunctionType::get(function.getContext(),
                                     body.getArgumentTypes(),
                                     body.getTerminator()->getOperandTypes()));
}

void diecast::addWarning(ModuleOp module, StringRef code, StringRef message) {
  Builder builder(module);
  SmallVector<Attribute> warnings;
  if (auto earlier = module->getAttrOfType<ArrayAttr>(annotation::warnings))
    llvm::append_range(warnings, earlier);
  warnings.push_back(
      builder.getDictionaryAttr({{"code", builder.getStringAttr(code)},
                                 {"message", builder.getStringAttr(message)}}));
  module->setAttr(annotation::warnings, builder.getArrayAttr(warnings));
  emitWarning(builder.getUnknownLoc()) << message << " [" << code << "]";
}

Operation *diecast::getTopLevelOp(Operation *op) {
  while (!isa<func::FuncOp>(op->getParentOp()))
    op = op->getParentOp();
  return op;
}

Attribute diecast::getInherited(Operation *op, StringRef name) {
  for (; !isa<func::FuncOp>(op); op = op->getParentOp())
    if (Attribute value = op->getAttr(name))
      return value;
  return {};
}

Location diecast::getScopedLocation(Operation *op) {
  auto scope = op->getAttrOfType<StringAttr>(annotation::scope);
  return scope ? NameLoc::get(scope, op->getLoc()) : op->getLoc();
}

std::string diecast::describePlace(Location location) {
  SmallVector<std::string> parts;
  if (auto file = location->findInstanceOf<FileLineColLoc>())
    parts.push_back(llvm::formatv("{0}:{1}:{2}", file.getFilename().getValue(),
                                  file.getLine(), file.getColumn()));
  if (auto scope = location->findInstanceOf<NameLoc>())
    parts.push_back("in " + scope.getName().str());
  return llvm::join(parts, ", ");
}
