// The pipeline that takes the rest of the graph to a list of steps.

#include "diecast/Dialect/Transforms/Passes.h"

#include "mlir/Pass/PassManager.h"

using namespace mlir;
using namespace diecast;

constexpr StringLiteral pipelineName = "diecast-schedule";

void diecast::resumeSchedulePipeline(OpPassManager &passes, StringRef stage,
                                     SchedulePassOptions options) {
  bool hasRun = !stage.empty();
  auto add = [&](std::unique_ptr<Pass> pass) {
    if (hasRun)
      hasRun = pass->getArgument() != stage;
    else
      passes.addPass(std::move(pass));
  };
  add(createInsertGuardsPass());
  add(createUnrollLoopsPass());
  if (options.roundInputs)
    add(createRoundInputsPass());
  add(createHoistRoundingsPass());
  add(createFormAttentionPass({.anyDepth = options.cpuSteps}));
  add(createFormUpdatesPass());
  add(createFormMatmulsPass({.transposed = options.cpuSteps}));
  add(createConvertToGenericsPass());
  add(createWidenLongSumsPass());
  add(createPinRoundingsPass());
  add(createSimplifyPass());
  add(createFuseElementwisePass());
  add(createRemoveCopiesPass());
  add(createSimplifyMasksPass());
  add(createOutlinePass());
}

void diecast::buildSchedulePipeline(OpPassManager &passes,
                                    SchedulePassOptions options) {
  resumeSchedulePipeline(passes, "", options);
}

namespace {

struct ScheduleFlags : PassPipelineOptions<ScheduleFlags> {
  Option<bool> roundInputs{
      *this, "round-inputs",
      llvm::cl::desc("Round a fused GEMM's input where it is produced, as GPUs "
                     "need")};
  Option<bool> cpuSteps{
      *this, "cpu-steps",
      llvm::cl::desc("Form transposed products, and attention of any depth, "
                     "which only a CPU has")};
};

struct SchedulePass : PassWrapper<SchedulePass, OperationPass<ModuleOp>> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(SchedulePass)

  explicit SchedulePass(SchedulePassOptions options) {
    roundInputs = options.roundInputs;
    cpuSteps = options.cpuSteps;
  }
  SchedulePass(const SchedulePass &other) : PassWrapper(other) {}

  StringRef getArgument() const override { return pipelineName; }

  void getDependentDialects(DialectRegistry &registry) const override {
    OpPassManager passes;
    buildSchedulePipeline(passes, {roundInputs, cpuSteps});
    passes.getDependentDialects(registry);
  }

  void runOnOperation() override {
    // `runPipeline` would verify after each pass.
    PassManager passes(&getContext());
    passes.enableVerifier(false);
    buildSchedulePipeline(passes, {roundInputs, cpuSteps});
    if (failed(passes.run(getOperation())))
      signalPassFailure();
  }

  // With these, the pass prints as the pipeline that it stands for.
  Option<bool> roundInputs{*this, "round-inputs"};
  Option<bool> cpuSteps{*this, "cpu-steps"};
};

} // namespace

std::unique_ptr<Pass> diecast::createSchedulePass(SchedulePassOptions options) {
  return std::make_unique<SchedulePass>(options);
}

void diecast::registerSchedulePipeline() {
  PassPipelineRegistration<ScheduleFlags>(
      pipelineName, "Fuse the rest of the graph and outline it into dispatches",
      [](OpPassManager &passes, const ScheduleFlags &flags) {
        buildSchedulePipeline(passes, {flags.roundInputs, flags.cpuSteps});
      });
}
