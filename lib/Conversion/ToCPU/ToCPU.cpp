// Lowers each kernel to a C function in the LLVM dialect.

#include "diecast/Conversion/Passes.h"

#include "Kernels.h"
#include "ToCPU/KernelSteps.h"
#include "diecast/Dialect/Analysis/KernelSymbols.h"
#include "diecast/Dialect/Analysis/Program.h"
#include "diecast/Dialect/Analysis/Statistics.h"
#include "diecast/Dialect/IR/Annotations.h"
#include "mlir/Conversion/Passes.h"
#include "mlir/Dialect/Bufferization/IR/Bufferization.h"
#include "mlir/Dialect/Bufferization/Pipelines/Passes.h"

using namespace mlir;
using namespace diecast;

namespace diecast {
#define GEN_PASS_DEF_LOWERTOCPUPASS
#include "diecast/Conversion/Passes.h.inc"
} // namespace diecast

/// Only kernels with control flow have temporaries to free.
static OpPassManager buildDeallocation() {
  OpPassManager passes = buildTidying();
  bufferization::buildBufferDeallocationPipeline(passes, {});
  passes.addPass(createConvertBufferizationToMemRefPass());
  return passes;
}

static OpPassManager buildConversion() {
  OpPassManager passes(ModuleOp::getOperationName());
  passes.addPass(createConvertToLLVMPass());
  passes.addPass(createReconcileUnrealizedCastsPass());
  return passes;
}

namespace {

struct LowerToCPUPass : diecast::impl::LowerToCPUPassBase<LowerToCPUPass> {
  void getDependentDialects(DialectRegistry &registry) const override {
    registry.insert<bufferization::BufferizationDialect, LLVM::LLVMDialect,
                    linalg::LinalgDialect>();
    for (auto build : {buildDeallocation, buildFlattening, buildConversion})
      build().getDependentDialects(registry);
  }

  void runOnOperation() override {
    auto entries =
        enterStage(getOperation(), getArgument(), {"diecast-schedule"});
    if (failed(entries) || failed(checkKernels(*entries)) ||
        failed(lower(*entries)))
      signalPassFailure();
  }

  LogicalResult run(OpPassManager passes, ModuleOp kernels) {
    return runPipeline(passes, kernels);
  }

  LogicalResult lower(ArrayRef<func::FuncOp> entries) {
    SmallVector<func::FuncOp> originals = listKernels(entries);
    auto kernels = ModuleOp::create(entries.front()->getLoc(), "kernels");
    SymbolTable(getOperation()).insert(kernels);
    auto functions = bufferizeKernels(entries, kernels);
    if (failed(functions) || failed(run(buildDeallocation(), kernels)))
      return failure();
    for (func::FuncOp kernel : *functions)
      lowerToSharedLoops(kernel);
    expandArithmetic(kernels);
    if (failed(run(buildFlattening(), kernels)))
      return failure();

    SmallVector<std::tuple<StringAttr, FunctionType, ArrayAttr>> interfaces;
    for (func::FuncOp kernel : *functions)
      interfaces.emplace_back(kernel.getNameAttr(), kernel.getFunctionType(),
                              returnOnFailure(kernel));
    if (failed(run(buildConversion(), kernels)) ||
        failed(checkLowered(kernels, "CPU")))
      return failure();
    retypeBF16AsBits(kernels);
    SymbolTable lowered(kernels);
    for (auto [name, type, failures] : interfaces)
      createCFunction(lowered.lookup<LLVM::LLVMFuncOp>(name), type)
          ->setAttr(annotation::failures, failures);
    for (func::FuncOp entry : entries)
      referToKernelsIn(kernels, entry);
    eraseUnusedKernels(getOperation(), originals);
    reportStatistics(*this, getOperation().getLoc(),
                     {{"kernels", std::ssize(interfaces), "Kernels lowered"}});
    return success();
  }
};

} // namespace
