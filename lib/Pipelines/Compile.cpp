// Compiles a model to an artifact.

#include "diecast/Pipelines/Compile.h"

#include "ArtifactCache.h"
#include "Lower.h"
#include "diecast/Artifact/Verify.h"
#include "diecast/Dialect/Analysis/Program.h"
#include "diecast/Dialect/IR/Annotations.h"
#include "diecast/Pipelines/Decide.h"
#include "diecast/Support/Error.h"
#include "diecast/Target/DeviceCode.h"
#include "diecast/Target/ExportSchedule.h"
#include "diecast/Target/NativeCode.h"
#include "diecast/Target/PackConstants.h"
#include "llvm/ADT/StringSet.h"

using namespace mlir;
using namespace diecast;

/// Entries that were lowered together have their kernels in one module.
static void eraseOtherKernels(Operation *kernels,
                              const schedule::Schedule &schedule) {
  llvm::StringSet<> used;
  for (const schedule::Kernel &kernel : schedule.kernels)
    used.insert(kernel.symbol);
  for (auto function : llvm::make_early_inc_range(
           kernels->getRegion(0).getOps<FunctionOpInterface>()))
    if (function->hasAttr(annotation::failures) &&
        !used.contains(function.getName()) &&
        SymbolTable::symbolKnownUseEmpty(function, kernels))
      function->erase();
}

static FailureOr<Artifact> buildArtifact(func::FuncOp entry, Operation *kernels,
                                         const PipelineOptions &options) {
  FailureOr<schedule::Schedule> schedule = exportSchedule(entry, kernels);
  FailureOr<std::string> constants =
      packConstants(entry->getParentOfType<ModuleOp>());
  if (failed(schedule) || failed(constants))
    return failure();
  Artifact artifact{.schedule = std::move(*schedule),
                    .constants = std::move(*constants)};
  artifact.schedule.target = options.target;
  eraseOtherKernels(kernels, artifact.schedule);
  auto onDevice = dyn_cast<gpu::GPUModuleOp>(kernels);
  if (failed(onDevice ? buildDeviceCode(onDevice, options.assemble, artifact)
                      : buildNativeCode(cast<ModuleOp>(kernels), artifact)))
    return failure();
  try {
    schedule::verify(artifact.schedule);
  } catch (const Error &error) {
    return emitError(entry.getLoc(), error.what());
  }
  return artifact;
}

FailureOr<Artifact> diecast::compile(ModuleOp module,
                                     const PipelineOptions &given) {
  if (std::string problem = checkTarget(given.target);
      !problem.empty() && !given.target.empty())
    return emitError(UnknownLoc::get(module.getContext()), problem);
  // All warnings come from the decisions, so a cached artifact loses none.
  if (failed(decide(module, given)))
    return failure();
  PipelineOptions options = given;
  FailureOr<func::FuncOp> entry = getOnlyEntry(module, "an artifact");
  if (failed(entry) || failed(reconcile(*entry, options)))
    return failure();
  CacheEntry cached(module, options);
  if (std::optional<Artifact> artifact = cached.find())
    return std::move(*artifact);

  Operation *kernels = lower(*entry, options);
  if (!kernels)
    return failure();
  FailureOr<Artifact> artifact = buildArtifact(*entry, kernels, options);
  if (succeeded(artifact))
    cached.keep(*artifact);
  return artifact;
}
