// Lowers each kernel to a C function in the LLVM dialect.

#include "diecast/Conversion/Passes.h"

#include "Conversion/ToCPU/KernelSteps.h"
#include "Dialect/IR/Annotations.h"
#include "Dialect/Transforms/Program.h"
#include "mlir/Conversion/Passes.h"
#include "mlir/Dialect/Arith/Transforms/Passes.h"
#include "mlir/Dialect/Bufferization/IR/Bufferization.h"
#include "mlir/Dialect/Bufferization/Pipelines/Passes.h"
#include "mlir/Dialect/Bufferization/Transforms/OneShotAnalysis.h"
#include "mlir/Dialect/MemRef/Transforms/Passes.h"
#include "mlir/Pass/PassManager.h"
#include "mlir/Transforms/Passes.h"

using namespace mlir;
using namespace diecast;

namespace diecast {
#define GEN_PASS_DEF_LOWERTOCPUPASS
#include "diecast/Conversion/Passes.h.inc"
} // namespace diecast

/// Upstream's expand-strided-metadata crashes on an axis that is split into
/// several dynamic ones, so those become general reshapes.
static void generalizeExpansion(tensor::ExpandShapeOp op) {
  if (op.getOutputShape().size() < 2)
    return;
  IRRewriter rewriter(op);
  Value shape = tensor::FromElementsOp::create(
      rewriter, op.getLoc(),
      getValueOrCreateConstantIndexOp(rewriter, op.getLoc(),
                                      op.getMixedOutputShape()));
  rewriter.replaceOpWithNewOp<tensor::ReshapeOp>(op, op.getType(), op.getSrc(),
                                                 shape);
}

static LogicalResult bufferize(ModuleOp kernels) {
  kernels.walk(generalizeExpansion);
  bufferization::OneShotBufferizationOptions options;
  options.allowReturnAllocsFromLoops = true;
  // A strided memref.copy would call MLIR's runner library.
  options.memCpyFn = [](OpBuilder &builder, Location loc, Value from,
                        Value to) {
    linalg::CopyOp::create(builder, loc, from, to);
    return success();
  };
  bufferization::BufferizationState state;
  return runOneShotBufferize(kernels, options, state);
}

/// Only kernels with control flow have temporaries to free.
static OpPassManager buildTidying() {
  OpPassManager passes(ModuleOp::getOperationName());
  passes.addPass(createCSEPass());
  passes.addPass(createCanonicalizerPass());
  bufferization::buildBufferDeallocationPipeline(passes, {});
  passes.addPass(createConvertBufferizationToMemRefPass());
  return passes;
}

static OpPassManager buildFlattening() {
  OpPassManager passes(ModuleOp::getOperationName());
  passes.addPass(createConvertMathToFuncs());
  passes.addPass(memref::createExpandOpsPass());
  passes.addPass(memref::createExpandStridedMetadataPass());
  passes.addPass(createLowerAffinePass());
  passes.addPass(arith::createArithExpandOpsPass());
  passes.addPass(createSCFToControlFlowPass());
  return passes;
}

static OpPassManager buildConversion() {
  OpPassManager passes(ModuleOp::getOperationName());
  passes.addPass(createConvertToLLVMPass());
  passes.addPass(createReconcileUnrealizedCastsPass());
  return passes;
}

static LogicalResult checkLowered(ModuleOp kernels) {
  WalkResult result = kernels.getBody()->walk([](Operation *op) -> WalkResult {
    if (isa<LLVM::LLVMDialect>(op->getDialect()) ||
        isa<UnrealizedConversionCastOp>(op))
      return success();
    return emitError(op->getLoc()) << "unsupported op '" << op->getName()
                                   << "': it has no CPU lowering";
  });
  return failure(result.wasInterrupted());
}

namespace {

struct LowerToCPUPass : diecast::impl::LowerToCPUPassBase<LowerToCPUPass> {
  void getDependentDialects(DialectRegistry &registry) const override {
    registry.insert<bufferization::BufferizationDialect, LLVM::LLVMDialect,
                    linalg::LinalgDialect>();
    for (auto build : {buildTidying, buildFlattening, buildConversion})
      build().getDependentDialects(registry);
  }

  void runOnOperation() override {
    auto entry =
        enterStage(getOperation(), getArgument(), {"diecast-schedule"});
    if (failed(entry) || failed(lower(*entry)))
      signalPassFailure();
  }

  LogicalResult run(OpPassManager passes, ModuleOp kernels) {
    return runPipeline(passes, kernels);
  }

  LogicalResult lower(func::FuncOp entry) {
    SymbolTable symbols(getOperation());
    SetVector<func::FuncOp> functions;
    for (DispatchOp dispatch : entry.getOps<DispatchOp>()) {
      auto kernel = symbols.lookup<func::FuncOp>(dispatch.getKernel());
      if (!kernel || !kernel.getBody().hasOneBlock() ||
          kernel.getArgumentTypes() != dispatch->getOperandTypes() ||
          kernel.getResultTypes() != dispatch.getResultTypes())
        return dispatch.emitOpError("needs a kernel function of its types");
      functions.insert(kernel);
    }
    auto kernels = ModuleOp::create(entry.getLoc(), "kernels");
    symbols.insert(kernels);
    for (func::FuncOp kernel : functions) {
      kernel->moveBefore(kernels.getBody(), kernels.getBody()->end());
      kernel.setPublic();
      passByDestination(kernel);
    }

    if (failed(bufferize(kernels)) || failed(run(buildTidying(), kernels)))
      return failure();
    for (func::FuncOp kernel : functions)
      if (failed(lowerToSharedLoops(kernel)))
        return failure();
    expandArithmetic(kernels);
    if (failed(run(buildFlattening(), kernels)))
      return failure();

    SmallVector<std::tuple<StringAttr, FunctionType, ArrayAttr>> interfaces;
    for (func::FuncOp kernel : functions)
      interfaces.emplace_back(kernel.getNameAttr(), kernel.getFunctionType(),
                              returnOnFailure(kernel));
    if (failed(run(buildConversion(), kernels)) ||
        failed(checkLowered(kernels)))
      return failure();
    retypeBF16AsBits(kernels);
    SymbolTable lowered(kernels);
    for (auto [name, type, failures] : interfaces)
      createCFunction(lowered.lookup<LLVM::LLVMFuncOp>(name), type)
          ->setAttr(annotation::failures, failures);
    return success();
  }
};

} // namespace
