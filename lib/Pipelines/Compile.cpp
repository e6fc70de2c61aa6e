// Compiles a model to an artifact.

#include "diecast/Pipelines/Compile.h"

#include "ArtifactCache.h"
#include "diecast/Dialect/Analysis/Program.h"
#include "diecast/Target/DeviceCode.h"
#include "diecast/Target/ExportSchedule.h"
#include "diecast/Target/NativeCode.h"
#include "diecast/Target/PackConstants.h"

using namespace mlir;
using namespace diecast;

FailureOr<Artifact> diecast::compile(ModuleOp module,
                                     const PipelineOptions &options) {
  if (std::string problem = checkTarget(options.target); !problem.empty())
    return emitError(UnknownLoc::get(module.getContext()), problem);
  PassManager decisions(module.getContext()), passes(module.getContext());
  buildDecisionPipeline(decisions, options);
  buildKernelPipeline(passes, options);
  // All warnings come from the decisions, so a cached artifact loses none.
  if (failed(decisions.run(module)))
    return failure();
  FailureOr<func::FuncOp> entry = getOnlyEntry(module, "an artifact");
  if (failed(entry))
    return failure();
  CacheEntry cached(module, options);
  if (std::optional<Artifact> artifact = cached.find())
    return std::move(*artifact);
  if (failed(passes.run(module)))
    return failure();

  Operation *kernels = &module.getBody()->back();
  FailureOr<schedule::Schedule> schedule = exportSchedule(*entry, kernels);
  FailureOr<std::string> constants = packConstants(module);
  if (failed(schedule) || failed(constants))
    return failure();
  Artifact artifact{.schedule = std::move(*schedule),
                    .constants = std::move(*constants)};
  artifact.schedule.target = options.target;
  auto onDevice = dyn_cast<gpu::GPUModuleOp>(kernels);
  if (failed(onDevice ? buildDeviceCode(onDevice, options.assemble, artifact)
                      : buildNativeCode(cast<ModuleOp>(kernels), artifact)))
    return failure();
  cached.keep(artifact);
  return artifact;
}
