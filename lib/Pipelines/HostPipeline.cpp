// The pipeline for a host compiler, which lowers only what is Diecast's.

#include "diecast/Pipelines/HostPipeline.h"

#include "ModelFlags.h"
#include "diecast/Conversion/Passes.h"
#include "diecast/Dialect/Transforms/Passes.h"
#include "mlir/Dialect/Bufferization/Pipelines/Passes.h"
#include "mlir/Dialect/Bufferization/Transforms/Passes.h"
#include "mlir/Dialect/Linalg/Passes.h"

using namespace mlir;
using namespace diecast;

static void buildBufferization(OpPassManager &passes) {
  passes.addPass(createConvertElementwiseToLinalgPass());
  bufferization::OneShotBufferizePassOptions options;
  options.allowReturnAllocsFromLoops = true;
  options.bufferizeFunctionBoundaries = true;
  options.functionBoundaryTypeConversion =
      bufferization::LayoutMapOption::IdentityLayoutMap;
  passes.addPass(bufferization::createOneShotBufferizePass(options));
  bufferization::buildBufferDeallocationPipeline(passes);
}

void diecast::buildHostPipeline(OpPassManager &passes,
                                const PipelineOptions &options,
                                const HostOptions &host) {
  buildDecisionPipeline(passes, options);
  passes.addPass(createLayerwiseCastPass());
  passes.addPass(createShardPass({options.ranks}));
  if (options.fuse)
    passes.addPass(createFusePass({.inControlFlow = true}));
  passes.addPass(createGeneralizeExpansionsPass());
  if (host.bufferize)
    buildBufferization(passes);
  passes.addPass(
      createLowerToHostPass({options.target.empty() ? "cpu" : options.target,
                             host.gather, host.grid}));
}

namespace {

struct HostFlags : ModelFlags<HostFlags> {
  Option<std::string> target{
      *this, "target", llvm::cl::desc("cpu, or a GPU such as sm_80 or sm_90a"),
      llvm::cl::init("cpu")};
  Option<int64_t> ranks{*this, "ranks",
                        llvm::cl::desc("How many ranks share the parameters"),
                        llvm::cl::init(1)};
  Option<std::string> gather{
      *this, "gather",
      llvm::cl::desc("direct takes every rank's shards as arguments, and "
                     "collective gathers this rank's"),
      llvm::cl::init(HostOptions().gather)};
  Option<std::string> grid{*this, "grid",
                           llvm::cl::desc("The shard.grid of the collectives"),
                           llvm::cl::init(HostOptions().grid)};
  Option<bool> bufferize{
      *this, "bufferize",
      llvm::cl::desc("Also run upstream's bufferisation and deallocation")};
};

} // namespace

void diecast::registerHostPipeline() {
  PassPipelineRegistration<HostFlags>(
      "diecast-host-pipeline",
      "Apply a policy, lower fused products to launches or calls, and leave "
      "all other ops",
      [](OpPassManager &passes, const HostFlags &flags) {
        PipelineOptions options = flags.getOptions();
        options.target = flags.target;
        options.ranks = flags.ranks;
        buildHostPipeline(passes, options,
                          {flags.gather, flags.grid, flags.bufferize});
      });
}
