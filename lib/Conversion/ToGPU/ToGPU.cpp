// Lowers every step to launches of kernels that LLVM can compile for a GPU.

#include "diecast/Conversion/Passes.h"

#include "Arithmetic.h"
#include "Kernels.h"
#include "ToGPU/Attention/Lowering.h"
#include "ToGPU/Dispatch/Dispatch.h"
#include "ToGPU/Steps.h"
#include "diecast/Dialect/Analysis/KernelSymbols.h"
#include "diecast/Dialect/Analysis/Nests.h"
#include "diecast/Dialect/Analysis/Program.h"
#include "diecast/Dialect/Analysis/Statistics.h"
#include "mlir/Conversion/ArithToLLVM/ArithToLLVM.h"
#include "mlir/Conversion/ControlFlowToLLVM/ControlFlowToLLVM.h"
#include "mlir/Conversion/FuncToLLVM/ConvertFuncToLLVM.h"
#include "mlir/Conversion/LLVMCommon/ConversionTarget.h"
#include "mlir/Conversion/LLVMCommon/TypeConverter.h"
#include "mlir/Conversion/MathToLLVM/MathToLLVM.h"
#include "mlir/Conversion/MemRefToLLVM/MemRefToLLVM.h"
#include "mlir/Conversion/UBToLLVM/UBToLLVM.h"
#include "mlir/Dialect/Bufferization/IR/Bufferization.h"
#include "mlir/IR/Dominance.h"
#include "mlir/Transforms/CSE.h"

using namespace mlir;
using namespace diecast;
using emit::TargetInfo;

namespace diecast {
#define GEN_PASS_DEF_LOWERTOGPUPASS
#include "diecast/Conversion/Passes.h.inc"
} // namespace diecast

/// On a GPU these flags would choose approximations far coarser than a CPU's.
static void dropFastMath(Operation *op) {
  if (auto flagged = dyn_cast<arith::ArithFastMathInterface>(op))
    op->setAttr(flagged.getFastMathAttrName(),
                arith::FastMathFlagsAttr::get(op->getContext(),
                                              arith::FastMathFlags::none));
}

static LogicalResult convertToLLVM(ModuleOp kernels, const TargetInfo &target) {
  MLIRContext *context = kernels.getContext();
  LLVMTypeConverter converter(context);
  RewritePatternSet patterns(context);
  LLVMConversionTarget legal(*context);
  target.populateLowering(converter, patterns, legal);
  arith::populateArithToLLVMConversionPatterns(converter, patterns);
  cf::populateControlFlowToLLVMConversionPatterns(converter, patterns);
  populateFuncToLLVMConversionPatterns(converter, patterns);
  populateMathToLLVMConversionPatterns(converter, patterns);
  populateFinalizeMemRefToLLVMConversionPatterns(converter, patterns);
  ub::populateUBToLLVMConversionPatterns(converter, patterns);
  LogicalResult result =
      applyPartialConversion(kernels, legal, std::move(patterns));
  SmallVector<UnrealizedConversionCastOp> casts;
  kernels.walk([&](UnrealizedConversionCastOp op) { casts.push_back(op); });
  reconcileUnrealizedCasts(casts);
  return result;
}

static void moveOps(Block *from, Block *to) {
  to->getOperations().splice(to->end(), from->getOperations());
}

/// The kernels that can run after a step which only asserts. Such a step guards
/// the accesses of later ones, and its failure does not stop a GPU.
static DenseSet<StringRef> findGuardedKernels(ArrayRef<func::FuncOp> entries) {
  DenseSet<StringRef> names;
  for (func::FuncOp entry : entries) {
    bool followsCheck = false;
    for (DispatchOp dispatch : entry.getOps<DispatchOp>()) {
      if (followsCheck)
        names.insert(dispatch.getKernelName());
      followsCheck |= dispatch.getNumResults() == 0;
    }
  }
  return names;
}

using KernelTable = llvm::MapVector<StringAttr, dispatch::Kernel>;

static FailureOr<KernelTable> lowerDispatches(ArrayRef<func::FuncOp> entries,
                                              ModuleOp functions,
                                              const TargetInfo &target) {
  DenseSet<StringRef> guarded = findGuardedKernels(entries);
  SymbolTable symbols(functions);
  KernelTable kernels;
  SmallVector<DispatchOp> dispatches;
  for (func::FuncOp entry : entries)
    llvm::append_range(dispatches, entry.getOps<DispatchOp>());
  for (DispatchOp op : dispatches) {
    StringAttr name = op.getKernelName();
    auto [found, isNew] = kernels.try_emplace(name);
    if (isNew) {
      FailureOr<dispatch::Kernel> kernel =
          dispatch::lowerToThreads(target, symbols.lookup<func::FuncOp>(name),
                                   op.getNumResults(), guarded.contains(name));
      if (failed(kernel))
        return failure();
      found->second = std::move(*kernel);
    }
    dispatch::replaceByLaunch(op, found->second);
  }
  IRRewriter rewriter(functions.getContext());
  DominanceInfo dominance;
  for (func::FuncOp entry : entries)
    eliminateCommonSubExpressions(rewriter, dominance, entry);
  return kernels;
}

namespace {

struct LowerToGPUPass : diecast::impl::LowerToGPUPassBase<LowerToGPUPass> {
  using LowerToGPUPassBase::LowerToGPUPassBase;

  void getDependentDialects(DialectRegistry &registry) const override {
    registry.insert<bufferization::BufferizationDialect, gpu::GPUDialect,
                    LLVM::LLVMDialect, linalg::LinalgDialect, math::MathDialect,
                    scf::SCFDialect>();
    TargetInfo::getDependentDialects(registry);
    for (auto build : {buildTidying, buildFlattening})
      build().getDependentDialects(registry);
  }

  void runOnOperation() override {
    const gpuabi::Target *chip = gpuabi::findTarget(target.getValue());
    if (!chip) {
      emitError(getOperation().getLoc())
          << "expected one of the targets " << gpuabi::listTargets()
          << ", found '" << target << "'";
      return signalPassFailure();
    }
    auto entries =
        enterStage(getOperation(), getArgument(), {"diecast-schedule"});
    if (failed(entries) || failed(checkKernels(*entries)) ||
        failed(lower(*entries, *TargetInfo::create(*chip))))
      signalPassFailure();
  }

  LogicalResult lower(ArrayRef<func::FuncOp> entries, const TargetInfo &info) {
    ModuleOp module = getOperation();
    ImplicitLocOpBuilder b(entries.front()->getLoc(), &getContext());
    auto kernels = gpu::GPUModuleOp::create(
        b, "kernels", ArrayRef<Attribute>(info.describe(&getContext())));
    SymbolTable(module).insert(kernels);
    SmallVector<func::FuncOp> originals = listKernels(entries);
    if (failed(lowerAttentions(entries, kernels, info)) ||
        failed(lowerSteps(entries, kernels, info)))
      return failure();

    // Some of upstream's passes run only on a builtin module.
    OwningOpRef<ModuleOp> functions = ModuleOp::create(b.getLoc());
    module.push_back(*functions);
    if (failed(bufferizeKernels(entries, *functions)) ||
        failed(run(buildTidying(), *functions)))
      return failure();
    FailureOr<KernelTable> table = lowerDispatches(entries, *functions, info);
    if (failed(table))
      return failure();
    moveOps(kernels.getBody(), functions->getBody());
    if (failed(lowerFunctions(*functions, *table, info)))
      return failure();
    moveOps(functions->getBody(), kernels.getBody());
    for (func::FuncOp entry : entries)
      referToKernelsIn(kernels, entry);
    eraseUnusedKernels(module, originals);
    reportStatistics(
        *this, module.getLoc(),
        {{"launches", countOps<LaunchOp>(entries), "Steps that launch"}});
    return success();
  }

  LogicalResult lowerFunctions(ModuleOp functions, KernelTable &table,
                               const TargetInfo &info) {
    SmallVector<FunctionType> types;
    for (dispatch::Kernel &kernel : llvm::make_second_range(table))
      types.push_back(kernel.function.getFunctionType());
    functions.walk(dropFastMath);
    expandPortably(functions, BF16Rounding::Instruction);
    if (failed(run(buildFlattening(), functions)) ||
        failed(convertToLLVM(functions, info)) ||
        failed(checkLowered(functions, "GPU", info.getDialectName())))
      return failure();
    SymbolTable lowered(functions);
    for (auto [named, type] : llvm::zip(table, types))
      dispatch::createEntryPoint(lowered.lookup<LLVM::LLVMFuncOp>(named.first),
                                 type, named.second);
    return success();
  }

  LogicalResult run(OpPassManager passes, ModuleOp functions) {
    return runPipeline(passes, functions);
  }
};

} // namespace
