// Compiles a model to an artifact.

#include "diecast/Pipelines/Compile.h"

#include "Dialect/Transforms/Program.h"
#include "Pipelines/ExportSchedule.h"
#include "Pipelines/NativeCode.h"

using namespace mlir;
using namespace diecast;

FailureOr<Artifact> diecast::compile(ModuleOp module,
                                     const PipelineOptions &options) {
  if (std::string problem = checkTarget(options.target); !problem.empty())
    return emitError(UnknownLoc::get(module.getContext()), problem);
  PassManager passes(module.getContext());
  buildPipeline(passes, options);
  if (failed(passes.run(module)))
    return failure();

  auto kernels = cast<ModuleOp>(module.getBody()->back());
  FailureOr<schedule::Schedule> schedule =
      exportSchedule(findEntry(module), kernels);
  if (failed(schedule))
    return failure();
  Artifact artifact{std::move(*schedule), {}};
  if (failed(buildNativeCode(kernels, artifact)))
    return failure();
  return artifact;
}
