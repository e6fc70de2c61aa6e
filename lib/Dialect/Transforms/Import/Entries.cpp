// Chooses the functions to compile, and makes each stand alone.

#include "Import/Entries.h"

#include "diecast/Dialect/Analysis/Contraction.h"
#include "diecast/Dialect/Analysis/Program.h"
#include "diecast/Dialect/IR/Annotations.h"
#include "mlir/IR/IRMapping.h"

using namespace mlir;
using namespace diecast;

namespace {

/// Tells which functions can take the place of their calls.
class Callees {
public:
  explicit Callees(ModuleOp module) : symbols(module) {}

  /// Null unless it is a func.func.
  func::FuncOp find(func::CallOp call) const {
    return symbols.lookup<func::FuncOp>(call.getCallee());
  }

  /// All that a call of `function` can lead to, which has `function` itself
  /// only if that is recursive.
  SetVector<func::FuncOp> findReached(func::FuncOp function) const {
    SetVector<func::FuncOp> reached;
    auto add = [&](func::CallOp call) {
      if (func::FuncOp callee = find(call))
        reached.insert(callee);
    };
    function.walk(add);
    for (size_t next = 0; next < reached.size(); ++next)
      reached[next]->walk(add);
    return reached;
  }

  bool canInline(func::FuncOp function) {
    auto [known, isNew] = answers.try_emplace(function);
    if (isNew)
      known->second = function.getBody().hasOneBlock() &&
                      !findReached(function).contains(function);
    return known->second;
  }

private:
  SymbolTable symbols;
  DenseMap<Operation *, bool> answers;
};

} // namespace

/// Whether `function` has a tensor of floats, and so work for a policy.
static bool hasFloatTensors(func::FuncOp function) {
  auto isFloats = [](Type type) {
    return isa<TensorType>(type) && isa<FloatType>(getElementTypeOrSelf(type));
  };
  auto visit = [&](Operation *op) {
    return WalkResult(failure(llvm::any_of(op->getResultTypes(), isFloats)));
  };
  return llvm::any_of(function.getArgumentTypes(), isFloats) ||
         function.walk(visit).wasInterrupted();
}

static SmallVector<func::FuncOp> findDefaultEntries(ModuleOp module) {
  Callees callees(module);
  auto functions =
      llvm::filter_to_vector(module.getOps<func::FuncOp>(), [](func::FuncOp f) {
        return f.isPublic() && !f.isExternal();
      });
  // Functions are public unless they say otherwise, so a host's helpers often
  // are.
  auto wanted = llvm::filter_to_vector(functions, [&](func::FuncOp f) {
    return !f->hasAttr(annotation::stage) &&
           (callees.canInline(f) || hasFloatTensors(f));
  });
  // With none, the error is about what is wrong with those that there are.
  return wanted.empty() ? functions : wanted;
}

static FailureOr<SmallVector<func::FuncOp>> chooseEntries(ModuleOp module,
                                                          StringRef list) {
  if (!list.empty())
    return findFunctions(module, list);
  SmallVector<func::FuncOp> functions = findDefaultEntries(module);
  if (functions.empty())
    return emitError(module.getLoc())
           << "expected a public function, found none; make one public, or "
              "name one with --entry";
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
           << "' has branches, which are unsupported; write them with scf, or "
              "name the other functions with --entry";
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

/// Inlines the calls in `root` that can be, and leaves their callees as they
/// are. Upstream's inliner would also canonicalise, which drops attributes.
static LogicalResult inlineCalls(Operation *root, Callees &callees) {
  WalkResult result = root->walk([&](func::CallOp call) -> WalkResult {
    func::FuncOp callee = callees.find(call);
    if (!callee)
      return success();
    if (callee->hasAttr(annotation::stage))
      return checkSource(callee);
    if (callees.canInline(callee))
      for (Operation *copy : copyBody(call, callee))
        if (failed(inlineCalls(copy, callees)))
          return failure();
    return success();
  });
  return failure(result.wasInterrupted());
}

/// No policy reaches into a call that stays, whose products may have weights of
/// their own.
static void warnOfProductsInCalls(ModuleOp module,
                                  ArrayRef<func::FuncOp> entries,
                                  const Callees &callees) {
  SetVector<func::FuncOp> called;
  for (func::FuncOp entry : entries)
    called.insert_range(callees.findReached(entry));
  for (func::FuncOp function : called) {
    auto visit = [](Operation *op) {
      return WalkResult(failure(isContraction(op)));
    };
    if (function.walk(visit).wasInterrupted())
      addWarning(module, "opaque-call",
                 ("no policy reaches the products in '" + function.getName() +
                  "', since a function that is recursive or has branches is "
                  "not inlined; write those with scf")
                     .str());
  }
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
               "call it, and not by recursion; move its body to a private "
               "function, and call that";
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
  Callees callees(module);
  for (func::FuncOp entry : *entries)
    if (failed(checkSource(entry)) || failed(inlineCalls(entry, callees)))
      return failure();
  if (failed(checkUnreferenced(*entries, module)))
    return failure();
  warnOfProductsInCalls(module, *entries, callees);
  return entries;
}
