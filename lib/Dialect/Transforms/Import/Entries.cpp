// Chooses the functions to compile, and makes each stand alone.

#include "Import/Entries.h"

#include "diecast/Dialect/IR/Annotations.h"
#include "mlir/IR/IRMapping.h"

using namespace mlir;
using namespace diecast;

static FailureOr<SmallVector<func::FuncOp>> chooseEntries(ModuleOp module,
                                                          StringRef list) {
  SmallVector<func::FuncOp> functions =
      llvm::filter_to_vector(module.getOps<func::FuncOp>(),
                             [](func::FuncOp f) { return !f.isExternal(); });
  SmallVector<StringRef> known = llvm::map_to_vector(
      functions, [](func::FuncOp function) { return function.getName(); });
  auto refuse = [&](const Twine &problem) {
    InFlightDiagnostic error = emitError(module.getLoc(), problem);
    if (!known.empty())
      error << "; choose one of " << llvm::join(known, ", ")
            << " with --entry, or list several with commas between them";
    return error;
  };

  if (list.empty()) {
    llvm::erase_if(functions, [](func::FuncOp f) { return !f.isPublic(); });
    if (functions.size() != 1)
      return refuse("expected one public function, found " +
                    Twine(functions.size()));
    return functions;
  }
  // A function's own name may have a comma in it.
  SmallVector<StringRef> names{list};
  if (!llvm::is_contained(known, list))
    names = llvm::to_vector(llvm::split(list, ','));
  for (StringRef name : names)
    if (!llvm::is_contained(known, name))
      return refuse("found no function '" + name + "'");
  llvm::erase_if(functions, [&](func::FuncOp function) {
    return !llvm::is_contained(names, function.getName());
  });
  return functions;
}

static LogicalResult checkSource(func::FuncOp function) {
  if (auto stage = function->getAttrOfType<StringAttr>(annotation::stage))
    return emitError(function.getLoc())
           << "expected upstream IR, but this IR comes from "
           << stage.getValue();
  if (!function.getBody().hasOneBlock())
    return emitError(function.getLoc())
           << "function '" << function.getName()
           << "' has branches, which are unsupported; write them with scf";
  return success();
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

/// Replaces a call by copies of its callee's ops, and returns those.
static SmallVector<Operation *> copyBody(func::CallOp call,
                                         func::FuncOp callee) {
  IRMapping values;
  values.map(callee.getArguments(), call.getOperands());
  OpBuilder builder(call);
  SmallVector<Operation *> copies;
  for (Operation &op : callee.front().without_terminator())
    inheritAnnotations(call, copies.emplace_back(builder.clone(op, values)));
  for (auto [result, value] :
       llvm::zip(call.getResults(), callee.front().back().getOperands()))
    result.replaceAllUsesWith(values.lookup(value));
  call.erase();
  return copies;
}

/// Inlines the calls in `root`, and leaves their callees as they are.
/// Upstream's inliner would also canonicalise, which drops attributes.
static LogicalResult inlineCalls(Operation *root, SymbolTable &symbols,
                                 SmallVector<func::FuncOp> callers) {
  WalkResult result = root->walk([&](func::CallOp call) -> WalkResult {
    auto callee = symbols.lookup<func::FuncOp>(call.getCallee());
    if (!callee || callee.isExternal() || llvm::is_contained(callers, callee))
      return emitError(call.getLoc())
             << "unsupported call: '" << call.getCallee()
             << "' is recursive or has no body";
    if (failed(checkSource(callee)))
      return failure();
    callers.push_back(callee);
    for (Operation *copy : copyBody(call, callee))
      if (failed(inlineCalls(copy, symbols, callers)))
        return failure();
    callers.pop_back();
    return success();
  });
  return failure(result.wasInterrupted());
}

/// Upstream's search for a symbol's uses gives up at any unknown op that has a
/// region.
static LogicalResult checkUnreferenced(ArrayRef<func::FuncOp> entries,
                                       ModuleOp module) {
  auto check = [&](Operation *user, SymbolRefAttr symbol) -> WalkResult {
    for (func::FuncOp entry : entries) {
      if (symbol.getRootReference() != entry.getNameAttr())
        continue;
      InFlightDiagnostic error = emitError(entry.getLoc());
      error << "the signature of entry function '" << entry.getName()
            << "' will change, so only entries that are compiled with it can "
               "call it; move its body to a private function, and call that";
      error.attachNote(user->getLoc()) << "it is used here";
      return error;
    }
    return success();
  };
  WalkResult result = module.walk<WalkOrder::PreOrder>([&](Operation *op) {
    if (op != module && op->hasTrait<OpTrait::SymbolTable>())
      return WalkResult::skip();
    return op->getAttrDictionary().walk(
        [&](SymbolRefAttr symbol) { return check(op, symbol); });
  });
  return failure(result.wasInterrupted());
}

FailureOr<SmallVector<func::FuncOp>> diecast::openEntries(ModuleOp module,
                                                          StringRef list) {
  FailureOr<SmallVector<func::FuncOp>> entries = chooseEntries(module, list);
  if (failed(entries))
    return failure();
  SymbolTable symbols(module);
  for (func::FuncOp entry : *entries)
    if (failed(checkSource(entry)) ||
        failed(inlineCalls(entry, symbols, {entry})))
      return failure();
  if (failed(checkUnreferenced(*entries, module)))
    return failure();
  return entries;
}
