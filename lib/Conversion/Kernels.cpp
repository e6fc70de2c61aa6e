// The steps of a kernel's lowering that every target shares.

#include "Kernels.h"

#include "Expansions.h"
#include "diecast/Dialect/Analysis/KernelSymbols.h"
#include "diecast/Dialect/Analysis/Program.h"
#include "mlir/Conversion/AffineToStandard/AffineToStandard.h"
#include "mlir/Conversion/MathToFuncs/MathToFuncs.h"
#include "mlir/Conversion/SCFToControlFlow/SCFToControlFlow.h"
#include "mlir/Dialect/Arith/Transforms/Passes.h"
#include "mlir/Dialect/Bufferization/IR/Bufferization.h"
#include "mlir/Dialect/Bufferization/Transforms/OneShotAnalysis.h"
#include "mlir/Dialect/Linalg/Transforms/Transforms.h"
#include "mlir/Dialect/MemRef/Transforms/Passes.h"
#include "mlir/Transforms/Passes.h"

using namespace mlir;
using namespace diecast;

LogicalResult diecast::checkKernels(ArrayRef<func::FuncOp> entries) {
  SymbolTable symbols(entries.front()->getParentOp());
  auto check = [&](DispatchOp op) -> WalkResult {
    if (findKernel(op, symbols))
      return success();
    return emitError(op.getLoc())
           << "cannot lower the kernel " << op.getKernel()
           << ", which is in a nested module; define it on tensors, beside the "
              "entry function";
  };
  return failure(llvm::any_of(entries, [&](func::FuncOp entry) {
    return entry.walk(check).wasInterrupted();
  }));
}

SmallVector<func::FuncOp> diecast::listKernels(ArrayRef<func::FuncOp> entries) {
  SymbolTable symbols(entries.front()->getParentOp());
  SetVector<func::FuncOp> functions;
  for (func::FuncOp entry : entries)
    entry.walk(
        [&](DispatchOp op) { functions.insert(findKernel(op, symbols)); });
  return SmallVector<func::FuncOp>(functions.takeVector());
}

static void passByDestination(func::FuncOp kernel) {
  Block &body = kernel.front();
  Operation *terminator = body.getTerminator();
  Location loc = kernel.getLoc();
  SmallVector<BlockArgument> buffers =
      llvm::filter_to_vector(body.getArguments(), [](Value v) {
        return isa<TensorType>(v.getType());
      });
  size_t inputs = buffers.size() - terminator->getNumOperands();

  OpBuilder builder(kernel.getBody());
  for (auto [index, buffer] : llvm::enumerate(buffers)) {
    auto type = cast<RankedTensorType>(buffer.getType());
    buffer.setType(MemRefType::get(type.getShape(), type.getElementType()));
    auto tensor = bufferization::ToTensorOp::create(
        builder, loc, type, buffer, /*restrict=*/true,
        /*writable=*/index >= inputs);
    buffer.replaceAllUsesExcept(tensor, tensor);
  }
  builder.setInsertionPoint(terminator);
  for (auto [result, buffer] : llvm::zip(terminator->getOperands(),
                                         ArrayRef(buffers).drop_front(inputs)))
    bufferization::MaterializeInDestinationOp::create(builder, loc, result,
                                                      buffer)
        .setWritable(true);
  terminator->setOperands({});
  updateSignature(kernel);
}

static LogicalResult bufferize(ModuleOp kernels) {
  generalizeExpansions(kernels);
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

FailureOr<SmallVector<func::FuncOp>>
diecast::bufferizeKernels(ArrayRef<func::FuncOp> entries, ModuleOp kernels) {
  SmallVector<func::FuncOp> functions = listKernels(entries);
  for (func::FuncOp &kernel : functions) {
    kernel = kernel.clone();
    kernels.push_back(kernel);
    kernel.setPublic();
    passByDestination(kernel);
  }
  if (failed(bufferize(kernels)))
    return failure();
  return functions;
}

linalg::LinalgLoops diecast::lowerToLoops(linalg::LinalgOp op) {
  IRRewriter rewriter(op);
  // Only affine loops can fail, by folding away.
  linalg::LinalgLoops loops = *linalg::linalgOpToLoops(rewriter, op);
  op->erase();
  return loops;
}

OpPassManager diecast::buildTidying() {
  OpPassManager passes(ModuleOp::getOperationName());
  passes.addPass(createCSEPass());
  passes.addPass(createCanonicalizerPass());
  return passes;
}

OpPassManager diecast::buildFlattening() {
  OpPassManager passes(ModuleOp::getOperationName());
  passes.addPass(createConvertMathToFuncs());
  passes.addPass(memref::createExpandOpsPass());
  passes.addPass(memref::createExpandStridedMetadataPass());
  passes.addPass(createLowerAffinePass());
  passes.addPass(arith::createArithExpandOpsPass());
  passes.addPass(createSCFToControlFlowPass());
  return passes;
}

void diecast::branchOnFailure(ImplicitLocOpBuilder &b, cf::AssertOp check) {
  Region *region = check->getParentRegion();
  Block *next = check->getBlock()->splitBlock(check->getNextNode());
  Block *exit = &region->emplaceBlock();
  b.setLoc(check.getLoc());
  b.setInsertionPoint(check);
  cf::CondBranchOp::create(b, check.getArg(), next, exit);
  check.erase();
  b.setInsertionPointToStart(exit);
}

LogicalResult diecast::checkLowered(ModuleOp kernels, StringRef processor,
                                    StringRef dialect) {
  WalkResult result = kernels.getBody()->walk([&](Operation *op) -> WalkResult {
    if (isa<LLVM::LLVMDialect>(op->getDialect()) ||
        op->getName().getDialectNamespace() == dialect ||
        isa<UnrealizedConversionCastOp>(op))
      return success();
    return emitError(op->getLoc())
           << "unsupported op '" << op->getName() << "': it has no "
           << processor << " lowering";
  });
  return failure(result.wasInterrupted());
}

LLVM::LLVMFuncOp diecast::openWrapper(ImplicitLocOpBuilder &b,
                                      LLVM::LLVMFuncOp kernel,
                                      LLVM::LLVMFunctionType type) {
  b.setInsertionPoint(kernel);
  auto wrapper = LLVM::LLVMFuncOp::create(b, kernel.getName(), type);
  kernel.setName((kernel.getName() + ".body").str());
  kernel.setLinkage(LLVM::Linkage::Internal);
  // Results overlap nothing, and knowing that lets LLVM vectorise unchecked.
  for (auto [index, argument] : llvm::enumerate(kernel.getArgumentTypes()))
    if (isa<LLVM::LLVMPointerType>(argument))
      kernel.setArgAttr(index, LLVM::LLVMDialect::getNoAliasAttrName(),
                        b.getUnitAttr());
  b.setInsertionPointToStart(wrapper.addEntryBlock(b));
  return wrapper;
}

SmallVector<Value> diecast::describeArguments(ImplicitLocOpBuilder &b,
                                              TypeRange types,
                                              function_ref<Value()> takeBuffer,
                                              function_ref<Value()> takeSize) {
  auto constant = [&](int64_t value) -> Value {
    return LLVM::ConstantOp::create(b, b.getI64Type(), value);
  };
  SmallVector<Value> arguments;
  for (Type type : types) {
    auto memref = dyn_cast<MemRefType>(type);
    if (!memref) {
      arguments.push_back(takeSize());
      continue;
    }
    Value data = takeBuffer();
    SmallVector<Value> sizes;
    for (int64_t size : memref.getShape())
      sizes.push_back(ShapedType::isDynamic(size) ? takeSize()
                                                  : constant(size));
    SmallVector<Value> strides(sizes.size(), constant(1));
    for (int64_t axis = memref.getRank() - 1; axis > 0; --axis)
      strides[axis - 1] = LLVM::MulOp::create(b, strides[axis], sizes[axis]);
    arguments.append({data, data, constant(0)});
    arguments.append(sizes);
    arguments.append(strides);
  }
  return arguments;
}
