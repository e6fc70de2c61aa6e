// Finds the public functions that are one model with those to be compiled.

#include "Siblings.h"

#include "diecast/Dialect/Analysis/Program.h"
#include "diecast/Dialect/IR/Annotations.h"
#include "diecast/Dialect/Transforms/Import/Constants.h"

#include <thread>

using namespace mlir;
using namespace diecast;

using Names = SetVector<StringRef>;

/// A copy of `module` with the functions `names` imported, or null if that
/// fails. Only the import can tell which arguments and constants are
/// parameters.
static OwningOpRef<ModuleOp> tryImport(ModuleOp module, const Names &names,
                                       PipelineOptions options) {
  // Other threads may be using the context.
  ScopedDiagnosticHandler silence(
      module.getContext(), [own = std::this_thread::get_id()](Diagnostic &) {
        return success(std::this_thread::get_id() == own);
      });
  // A policy that cannot serve the whole model is an error, and no reason to
  // split the model.
  OwningOpRef<ModuleOp> copy = module.clone();
  (*copy)->removeAttr(annotation::policy);
  options.policy = options.policyText = "";
  options.entry = llvm::join(names, ",");
  PassManager passes(module.getContext());
  passes.enableVerifier(false);
  buildDecisionPipeline(passes, options);
  return succeeded(passes.run(*copy)) ? std::move(copy) : nullptr;
}

static bool hasNumberedConstant(func::FuncOp function) {
  return llvm::any_of(llvm::seq(function.getNumArguments()), [&](unsigned i) {
    StringAttr name = getParameterName(function, i);
    return name && isLiftedName(name);
  });
}

/// Functions with constants share at least the numbering of those.
static bool shareParameter(func::FuncOp first, func::FuncOp second) {
  if (hasNumberedConstant(first) && hasNumberedConstant(second))
    return true;
  DenseSet<StringAttr> names;
  for (unsigned index : llvm::seq(first.getNumArguments()))
    if (StringAttr name = getParameterName(first, index))
      names.insert(name);
  return llvm::any_of(llvm::seq(second.getNumArguments()), [&](unsigned index) {
    return names.contains(getParameterName(second, index));
  });
}

/// Adds to `names` those of `candidates` that are linked to them by parameters.
static void addSharers(ModuleOp imported, const Names &candidates,
                       Names &names) {
  SymbolTable symbols(imported);
  for (size_t next = 0; next < names.size(); ++next)
    for (StringRef other : candidates)
      if (!names.contains(other) &&
          shareParameter(symbols.lookup<func::FuncOp>(names[next]),
                         symbols.lookup<func::FuncOp>(other)))
        names.insert(other);
}

std::string diecast::listWithSiblings(ArrayRef<func::FuncOp> functions,
                                      const PipelineOptions &options) {
  auto module = functions.front()->getParentOfType<ModuleOp>();
  Names names;
  for (func::FuncOp function : functions)
    names.insert(function.getName());
  Names all = names;
  for (func::FuncOp other : module.getOps<func::FuncOp>())
    if (other.isPublic() && !other.isExternal() && getStage(other).empty())
      all.insert(other.getName());
  if (all.size() == names.size())
    return llvm::join(names, ",");

  OwningOpRef<ModuleOp> imported = tryImport(module, all, options);
  if (!imported) {
    Names others = std::exchange(all, names);
    for (StringRef other : others) {
      if (!all.insert(other))
        continue;
      if (OwningOpRef<ModuleOp> larger = tryImport(module, all, options))
        imported = std::move(larger);
      else
        all.pop_back();
    }
  }
  if (imported)
    addSharers(*imported, all, names);
  // Numbers and channels follow the order, whichever function was asked for.
  SmallVector<StringRef> ordered;
  for (func::FuncOp function : module.getOps<func::FuncOp>())
    if (names.contains(function.getName()))
      ordered.push_back(function.getName());
  return llvm::join(ordered, ",");
}
