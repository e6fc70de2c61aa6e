// Brings IR of any stage to where its dtypes are decided.

#include "diecast/Pipelines/Decide.h"

#include "ReadCheckpoint.h"
#include "Siblings.h"
#include "diecast/Dialect/Analysis/Program.h"
#include "diecast/Dialect/IR/Annotations.h"
#include "diecast/Dialect/Transforms/Passes.h"
#include "llvm/ADT/SetOperations.h"

using namespace mlir;
using namespace diecast;

constexpr StringLiteral importStage = "diecast-import";

static bool isDecided(func::FuncOp function) {
  return !getStage(function).empty() && getStage(function) != importStage;
}

/// The IR keeps what a policy decided, but not the policy, so even the same one
/// cannot be told from one that contradicts it.
static LogicalResult checkNotTooLate(func::FuncOp function,
                                     const PipelineOptions &options) {
  auto refuse = [&](StringRef option, StringRef decided) {
    return emitError(function.getLoc())
           << "function '" << function.getName() << "' comes from "
           << getStage(function) << ", so its " << decided << "; drop "
           << option << ", or give IR from before that was done";
  };
  if (isDecided(function) &&
      !(options.policy.empty() && options.policyText.empty()))
    return refuse("--policy", "dtypes are decided and no policy can apply");
  if (!getStage(function).empty() && !options.params.empty())
    return refuse("--params", "parameters are named already");
  return success();
}

/// They still hold, and --strict must see them.
static void repeatWarnings(ModuleOp module) {
  if (auto warnings = module->getAttrOfType<ArrayAttr>(annotation::warnings))
    for (auto warning : warnings.getAsRange<DictionaryAttr>())
      emitWarning(UnknownLoc::get(module.getContext()))
          << warning.getAs<StringAttr>("message").getValue() << " ["
          << warning.getAs<StringAttr>("code").getValue() << "]";
}

/// Checks names and shapes. It is too late for the checkpoint's formats, so the
/// pass gets a copy of the module, in which it can note them.
static LogicalResult checkWeights(ModuleOp module,
                                  const PipelineOptions &options) {
  OwningOpRef<ModuleOp> copy = module.clone();
  for (func::FuncOp entry : getEntries(*copy))
    entry->setAttr(annotation::stage,
                   StringAttr::get(module.getContext(), importStage));
  PassManager passes(module.getContext());
  passes.enableVerifier(false);
  passes.addPass(
      createReadCheckpointPass(options.weights, options.needsBuffers));
  return passes.run(*copy);
}

static void addUnits(func::FuncOp entry, DenseSet<Attribute> &paths) {
  entry.walk([&](Operation *op) {
    if (auto use = dyn_cast<UseOp>(op))
      paths.insert(use.getUnitAttr());
    if (auto mark = dyn_cast<MarkOp>(op))
      paths.insert(mark.getUnitAttr());
  });
}

/// Also drops their units from the list that reports show.
static void eraseOtherEntries(ModuleOp module, ArrayRef<func::FuncOp> kept) {
  SmallVector<func::FuncOp> entries = getEntries(module);
  if (kept.empty() || entries.size() == kept.size())
    return;
  DenseSet<Attribute> keptUnits, erasedUnits;
  for (func::FuncOp entry : entries) {
    bool stays = llvm::is_contained(kept, entry);
    addUnits(entry, stays ? keptUnits : erasedUnits);
    if (!stays)
      entry.erase();
  }
  llvm::set_subtract(erasedUnits, keptUnits);
  auto stays = [&](Attribute unit) {
    return !erasedUnits.contains(cast<DictionaryAttr>(unit).get("path"));
  };
  if (auto units = module->getAttrOfType<ArrayAttr>(annotation::units))
    module->setAttr(annotation::units,
                    ArrayAttr::get(module.getContext(),
                                   llvm::filter_to_vector(units, stays)));
}

/// With no `functions`, the import chooses them.
static LogicalResult runRemainingPasses(ModuleOp module,
                                        ArrayRef<func::FuncOp> functions,
                                        PipelineOptions options, bool verify) {
  auto upstream = llvm::filter_to_vector(functions, [](func::FuncOp function) {
    return getStage(function).empty();
  });
  PassManager passes(module.getContext());
  passes.enableVerifier(verify);
  if (!upstream.empty())
    options.entry = listWithSiblings(upstream, options);
  if (functions.empty() || !upstream.empty()) {
    buildDecisionPipeline(passes, options);
  } else if (!llvm::all_of(functions, isDecided)) {
    if (!options.weights.empty())
      passes.addPass(
          createReadCheckpointPass(options.weights, options.needsBuffers));
    passes.addPass(createApplyPolicyPass({options.policy, options.policyText}));
  }
  return passes.run(module);
}

LogicalResult diecast::decide(ModuleOp module, const PipelineOptions &options,
                              bool verifyPasses) {
  FailureOr<SmallVector<func::FuncOp>> functions =
      options.entry.empty() ? getEntries(module)
                            : findFunctions(module, options.entry);
  if (failed(forEachEntry(functions, [&](func::FuncOp function) {
        return checkNotTooLate(function, options);
      })))
    return failure();
  bool isTooLateForFormats = llvm::any_of(*functions, isDecided);
  repeatWarnings(module);
  if (failed(runRemainingPasses(module, *functions, options, verifyPasses)))
    return failure();
  eraseOtherEntries(module, *functions);
  return isTooLateForFormats && !options.weights.empty()
             ? checkWeights(module, options)
             : success();
}
