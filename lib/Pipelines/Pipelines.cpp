// The named pipelines, and what a tool must register to run them.

#include "diecast/Pipelines/Pipelines.h"

#include "ModelFlags.h"
#include "diecast/Artifact/GpuABI.h"
#include "diecast/Conversion/ExternalModels.h"
#include "diecast/Conversion/Passes.h"
#include "diecast/Dialect/Transforms/Passes.h"
#include "diecast/Numerics/ScaleLayout.h"
#include "diecast/Pipelines/HostPipeline.h"
#include "mlir/InitAllDialects.h"
#include "mlir/InitAllExtensions.h"
#include "mlir/Target/LLVMIR/Dialect/All.h"

using namespace mlir;
using namespace diecast;

bool diecast::isReportOnly(StringRef target) {
  return target.starts_with("gfx") && ScaleLayout::find(target);
}

std::string diecast::checkTarget(StringRef target) {
  if (target == "cpu" || gpuabi::findTarget(target))
    return "";
  if (isReportOnly(target))
    return "Diecast generates no AMD kernels, so it cannot compile for '" +
           target.str() +
           "'; 'diecast explain' shows that target's scale layouts";
  return "unknown target '" + target.str() + "'; use one of cpu, " +
         gpuabi::listTargets();
}

void diecast::buildFusionPipeline(OpPassManager &passes,
                                  const PipelineOptions &options) {
  passes.addPass(createLayerwiseCastPass());
  passes.addPass(createShardPass({options.ranks}));
  if (options.fuse)
    passes.addPass(createFusePass());
}

void diecast::buildLoweringPipeline(OpPassManager &passes,
                                    const PipelineOptions &options) {
  passes.addPass(createMergeGemmsPass());
  passes.addPass(createMergeDispatchesPass());
  passes.addPass(gpuabi::findTarget(options.target)
                     ? createLowerToGPUPass({options.target})
                     : createLowerToCPUPass());
}

void diecast::buildKernelPipeline(OpPassManager &passes,
                                  const PipelineOptions &options) {
  buildFusionPipeline(passes, options);
  bool isGPU = gpuabi::findTarget(options.target);
  passes.addPass(
      createSchedulePass({.roundInputs = isGPU, .cpuSteps = !isGPU}));
  buildLoweringPipeline(passes, options);
}

void diecast::buildPipeline(OpPassManager &passes,
                            const PipelineOptions &options) {
  buildDecisionPipeline(passes, options);
  buildKernelPipeline(passes, options);
}

void diecast::buildUpstreamPipeline(OpPassManager &passes,
                                    const PipelineOptions &options) {
  buildDecisionPipeline(passes, options);
  passes.addPass(createLayerwiseCastPass());
  passes.addPass(createLowerToLinalgPass());
}

void diecast::registerDialects(DialectRegistry &registry) {
  registerAllDialects(registry);
  registerAllExtensions(registry);
  registerAllToLLVMIRTranslations(registry);
  registry.insert<DiecastDialect>();
  registerExternalModels(registry);
}

namespace {

struct UpstreamFlags : ModelFlags<UpstreamFlags> {};

struct FullFlags : ModelFlags<FullFlags> {
  Option<std::string> target{*this, "target",
                             llvm::cl::desc("What to generate code for"),
                             llvm::cl::init("cpu")};
  Option<int64_t> ranks{
      *this, "ranks", llvm::cl::desc("How many ranks run the model by default"),
      llvm::cl::init(1)};
};

} // namespace

/// Unlike a PassPipelineRegistration's builder, this can refuse its options.
static LogicalResult
parsePipeline(OpPassManager &passes, StringRef text,
              function_ref<LogicalResult(const Twine &)> fail) {
  FullFlags flags;
  if (failed(flags.parseFromString(text)))
    return failure();
  if (std::string problem = checkTarget(flags.target); !problem.empty())
    return fail(problem);
  PipelineOptions options = flags.getOptions();
  options.target = flags.target;
  options.ranks = flags.ranks;
  buildPipeline(passes, options);
  return success();
}

void diecast::registerPasses() {
  registerTransformsPasses();
  registerConversionPasses();
  registerSchedulePipeline();
  registerHostPipeline();
  registerPassPipeline(
      "diecast-pipeline",
      "Compile a model under a policy to a schedule and kernels", parsePipeline,
      [](function_ref<void(const mlir::detail::PassOptions &)> show) {
        show(FullFlags());
      });
  PassPipelineRegistration<UpstreamFlags>(
      "diecast-upstream-pipeline",
      "Apply a policy and lower to upstream dialects, unfused and unsharded",
      [](OpPassManager &passes, const UpstreamFlags &flags) {
        buildUpstreamPipeline(passes, flags.getOptions());
      });
}
