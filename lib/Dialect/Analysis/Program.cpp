// Entry functions and their parameters, as every pass finds them.

#include "diecast/Dialect/Analysis/Program.h"

#include "diecast/Dialect/Analysis/ScheduleOrder.h"
#include "diecast/Dialect/IR/Annotations.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using namespace diecast;

StringRef diecast::getStage(func::FuncOp function) {
  auto stage = function->getAttrOfType<StringAttr>(annotation::stage);
  return stage ? stage.getValue() : "";
}

FailureOr<SmallVector<func::FuncOp>> diecast::findFunctions(ModuleOp module,
                                                            StringRef list) {
  SmallVector<func::FuncOp> functions =
      llvm::filter_to_vector(module.getOps<func::FuncOp>(),
                             [](func::FuncOp f) { return !f.isExternal(); });
  SmallVector<StringRef> known = llvm::map_to_vector(
      functions, [](func::FuncOp function) { return function.getName(); });
  // A function's own name may have a comma in it.
  SmallVector<StringRef> names{list};
  if (!llvm::is_contained(known, list))
    names = llvm::to_vector(llvm::split(list, ','));
  for (StringRef name : names) {
    if (llvm::is_contained(known, name))
      continue;
    InFlightDiagnostic error = emitError(module.getLoc());
    error << "found no function '" << name << "'";
    if (!known.empty())
      error << "; choose one of " << llvm::join(known, ", ")
            << " with --entry, or list several with commas between them";
    return error;
  }
  llvm::erase_if(functions, [&](func::FuncOp function) {
    return !llvm::is_contained(names, function.getName());
  });
  return functions;
}

SmallVector<func::FuncOp> diecast::getEntries(ModuleOp module) {
  return llvm::filter_to_vector(module.getOps<func::FuncOp>(),
                                [](func::FuncOp function) {
                                  return function->hasAttr(annotation::stage) &&
                                         function.getBody().hasOneBlock();
                                });
}

FailureOr<func::FuncOp> diecast::getOnlyEntry(ModuleOp module,
                                              StringRef purpose) {
  SmallVector<func::FuncOp> entries = getEntries(module);
  if (entries.size() == 1)
    return entries.front();
  auto names = llvm::map_range(
      entries, [](func::FuncOp entry) { return entry.getName(); });
  return emitError(module.getLoc())
         << "expected one entry function for " << purpose << ", found "
         << (entries.empty() ? "none" : llvm::join(names, ", "))
         << "; name one with --entry";
}

FailureOr<SmallVector<func::FuncOp>>
diecast::requireStage(ModuleOp module, StringRef pass,
                      ArrayRef<StringRef> after) {
  SmallVector<func::FuncOp> all = getEntries(module);
  SmallVector<func::FuncOp> ready =
      llvm::filter_to_vector(all, [&](func::FuncOp entry) {
        return llvm::is_contained(after, getStage(entry));
      });
  if (!ready.empty())
    return ready;
  StringRef stage =
      all.empty() ? "none of Diecast's passes" : getStage(all.back());
  InFlightDiagnostic error = emitError(module.getLoc());
  error << pass << " needs the result of " << llvm::join(after, " or ")
        << ", but this IR comes from " << stage;
  if (auto missing = listPassesBetween(stage, after.back()); !missing.empty())
    error << "; it lacks " << llvm::join(missing, ", ");
  return error;
}

FailureOr<SmallVector<func::FuncOp>>
diecast::enterStage(ModuleOp module, StringRef pass,
                    ArrayRef<StringRef> after) {
  auto entries = requireStage(module, pass, after);
  if (succeeded(entries))
    for (func::FuncOp entry : *entries)
      entry->setAttr(annotation::stage,
                     StringAttr::get(module.getContext(), pass));
  return entries;
}

LogicalResult
diecast::forEachEntry(const FailureOr<SmallVector<func::FuncOp>> &entries,
                      function_ref<LogicalResult(func::FuncOp)> run) {
  return success(succeeded(entries) &&
                 llvm::all_of(*entries, [&](func::FuncOp entry) {
                   return succeeded(run(entry));
                 }));
}

StringAttr diecast::getParameterName(func::FuncOp entry, unsigned argument) {
  Attribute name = entry.getArgAttr(argument, annotation::param);
  if (!name)
    name = entry.getArgAttr(argument, annotation::buffer);
  if (auto symbol = dyn_cast_if_present<FlatSymbolRefAttr>(name))
    return ParamOp::getTensorName(symbol.getAttr());
  return cast_if_present<StringAttr>(name);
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
  // A host's bufferisation makes memrefs of the tensors that have no format.
  if (auto buffer = dyn_cast<MemRefType>(type))
    type = RankedTensorType::get(buffer.getShape(), buffer.getElementType());
  return op.getType() == type;
}

FailureOr<std::vector<Parameter>> diecast::getParameters(func::FuncOp entry) {
  DenseMap<StringAttr, ParamOp> ops;
  for (ParamOp op : entry->getBlock()->getOps<ParamOp>())
    ops[op.getTensorName()] = op;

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

FailureOr<std::vector<Parameter>>
diecast::getSharedParameters(ArrayRef<func::FuncOp> entries) {
  std::vector<Parameter> shared;
  DenseMap<Operation *, size_t> positions;
  for (func::FuncOp entry : entries) {
    FailureOr<std::vector<Parameter>> parameters = getParameters(entry);
    if (failed(parameters))
      return failure();
    for (Parameter &parameter : *parameters) {
      auto [position, isNew] =
          positions.try_emplace(parameter.op, shared.size());
      if (isNew)
        shared.push_back(std::move(parameter));
      else if (shared[position->second].argument.use_empty())
        shared[position->second].argument = parameter.argument;
    }
  }
  return shared;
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
