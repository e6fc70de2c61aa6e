// Runs the passes that an entry still lacks, once its dtypes are decided.

#include "Lower.h"

#include "diecast/Conversion/LoweredTarget.h"
#include "diecast/Dialect/Analysis/KernelSymbols.h"
#include "diecast/Dialect/Analysis/Program.h"
#include "diecast/Dialect/Analysis/Runnable.h"
#include "diecast/Dialect/Analysis/ScheduleOrder.h"
#include "diecast/Dialect/IR/Annotations.h"
#include "diecast/Dialect/Transforms/Passes.h"
#include "diecast/Target/CheckSteps.h"
#include "llvm/ADT/StringSwitch.h"

using namespace mlir;
using namespace diecast;

namespace {

/// How far an entry has come, in the order of the passes.
enum class Stage : uint8_t {
  Decided,
  Cast,
  Sharded,
  Fused,
  PartlyScheduled,
  Scheduled,
  OnCPU,
  OnGPU,
  Unknown
};

} // namespace

static Stage classify(func::FuncOp entry) {
  StringRef name = getStage(entry);
  return llvm::StringSwitch<Stage>(name)
      .Case("diecast-apply-policy", Stage::Decided)
      .Case("diecast-layerwise-cast", Stage::Cast)
      .Case("diecast-shard", Stage::Sharded)
      .Case("diecast-fuse", Stage::Fused)
      .Case("diecast-schedule", Stage::Scheduled)
      .Case("diecast-lower-to-cpu", Stage::OnCPU)
      .Case("diecast-lower-to-gpu", Stage::OnGPU)
      .Default(listPassesBetween("diecast-fuse", name).empty()
                   ? Stage::Unknown
                   : Stage::PartlyScheduled);
}

/// The module that a lowered entry's first kernel is in. With no kernel, the
/// last module serves, since that is where a lowering puts its own.
template <typename Module> static Module findKernels(func::FuncOp entry) {
  StringAttr name;
  entry.walk([&](Operation *op) {
    if (!name && isa<DispatchOp, LaunchOp>(op))
      op->getAttrDictionary().walk<WalkOrder::PreOrder>([&](SymbolRefAttr to) {
        name = to.getRootReference();
        return WalkResult::interrupt();
      });
  });
  Module found;
  for (Module module : entry->getBlock()->getOps<Module>())
    if (module.getSymNameAttr() && (!found || found.getSymNameAttr() != name))
      found = module;
  if (!found)
    emitError(entry.getLoc())
        << "expected a " << Module::getOperationName() << " of kernels beside '"
        << entry.getName() << "', as " << getStage(entry) << " leaves one";
  return found;
}

/// Empty after an error.
static StringRef findGpuName(func::FuncOp entry) {
  auto kernels = findKernels<gpu::GPUModuleOp>(entry);
  if (!kernels)
    return "";
  if (const gpuabi::Target *chip = findLoweredTarget(kernels))
    return chip->name;
  emitError(kernels.getLoc())
      << "expected the one target that diecast-lower-to-gpu writes for one of "
      << gpuabi::listTargets();
  return "";
}

LogicalResult diecast::reconcile(func::FuncOp entry, PipelineOptions &options) {
  Stage stage = classify(entry);
  auto refuse = [&] {
    return emitError(entry.getLoc()) << "function '" << entry.getName()
                                     << "' comes from " << getStage(entry);
  };
  if (stage == Stage::Unknown)
    return refuse() << ", which is no stage on the way to an artifact";

  StringRef own = stage == Stage::OnGPU ? findGpuName(entry) : "cpu";
  if (own.empty())
    return failure();
  if (options.target.empty())
    options.target = own;
  if (stage >= Stage::OnCPU && options.target != own)
    return refuse() << ", and is lowered for " << own << ", not "
                    << options.target
                    << "; drop --target, or give IR from before that pass";

  auto isFused = [](Operation *op) {
    return WalkResult(failure(isa<FusedGemmOp, LookupOp, LaunchOp>(op)));
  };
  if (!options.fuse && entry.walk(isFused).wasInterrupted())
    return refuse() << ", so what fuses is decided; drop --unfused, or give IR "
                       "from before diecast-fuse";

  // No pass after diecast-shard depends on this number.
  if (stage >= Stage::Sharded && options.ranks != 1)
    entry->setAttr(annotation::ranks,
                   Builder(entry).getI64IntegerAttr(options.ranks));
  return success();
}

/// Optional passes leave no stage, so those after the last required one run,
/// perhaps again. They then find nothing to do, or keep every bit.
static void buildRestOfSchedule(OpPassManager &passes, func::FuncOp entry,
                                const PipelineOptions &options) {
  Stage stage = classify(entry);
  if (stage < Stage::Cast)
    passes.addPass(createLayerwiseCastPass());
  if (stage < Stage::Sharded)
    passes.addPass(createShardPass({options.ranks}));
  if (stage < Stage::Fused && options.fuse)
    passes.addPass(createFusePass());
  bool isGPU = gpuabi::findTarget(options.target);
  SchedulePassOptions steps{.roundInputs = isGPU, .cpuSteps = !isGPU};
  if (stage < Stage::PartlyScheduled)
    passes.addPass(createSchedulePass(steps));
  else if (stage == Stage::PartlyScheduled)
    resumeSchedulePipeline(passes, getStage(entry), steps);
}

/// Checks again what the first pass of the schedule has, for IR that says it is
/// past that pass.
static LogicalResult checkStillRunnable(func::FuncOp entry) {
  if (failed(checkScheduleSignature(entry)) || failed(checkRunnable(entry)))
    return failure();
  SymbolTable symbols(entry->getParentOp());
  DenseSet<Operation *> checked;
  WalkResult result = entry.walk([&](DispatchOp op) -> WalkResult {
    func::FuncOp kernel = findKernel(op, symbols);
    return kernel && checked.insert(kernel).second ? checkRunnable(kernel)
                                                   : success();
  });
  return failure(result.wasInterrupted());
}

static LogicalResult runPasses(func::FuncOp entry,
                               const PipelineOptions &options) {
  Operation *module = entry->getParentOp();
  if (classify(entry) >= Stage::PartlyScheduled &&
      failed(checkStillRunnable(entry)))
    return failure();
  PassManager scheduling(entry.getContext()), lowering(entry.getContext());
  buildRestOfSchedule(scheduling, entry, options);
  buildLoweringPipeline(lowering, options);
  return failure(failed(scheduling.run(module)) || failed(checkSteps(entry)) ||
                 failed(lowering.run(module)));
}

Operation *diecast::lower(func::FuncOp entry, const PipelineOptions &options) {
  if (classify(entry) < Stage::OnCPU && failed(runPasses(entry, options)))
    return nullptr;
  Operation *kernels = classify(entry) == Stage::OnGPU
                           ? findKernels<gpu::GPUModuleOp>(entry).getOperation()
                           : findKernels<ModuleOp>(entry).getOperation();
  return kernels && succeeded(checkSteps(entry)) &&
                 succeeded(checkKernelCalls(entry, kernels))
             ? kernels
             : nullptr;
}
