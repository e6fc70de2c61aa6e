// How a dispatch's kernel is launched, and how it receives its arguments.

#include "ToGPU/Dispatch/Dispatch.h"

#include "Kernels.h"
#include "ToGPU/Emit/KernelABI.h"
#include "mlir/Dialect/Tensor/Utils/Utils.h"

using namespace mlir;
using namespace diecast;
using namespace diecast::dispatch;

/// Computes a size of the kernel's in the entry function. `values` maps the
/// kernel's arguments to the dispatch's operands.
static Value mirror(ImplicitLocOpBuilder &b, Value size, IRMapping &values) {
  if (values.contains(size))
    return values.lookup(size);
  if (auto dim = size.getDefiningOp<memref::DimOp>())
    return b.createOrFold<tensor::DimOp>(values.lookup(dim.getSource()),
                                         *dim.getConstantIndex());
  Operation *op = size.getDefiningOp();
  for (Value operand : op->getOperands())
    values.map(operand, mirror(b, operand, values));
  return b.clone(*op, values)->getResult(0);
}

void dispatch::replaceByLaunch(DispatchOp dispatch, Kernel &kernel) {
  ImplicitLocOpBuilder b(dispatch.getLoc(), dispatch);
  ValueRange arguments = kernel.function.getArguments().drop_back(2);
  IRMapping values;
  values.map(arguments,
             llvm::concat<Value>(dispatch.getInputs(), dispatch.getInits()));
  values.map(arguments.take_back(dispatch.getSizes().size()),
             dispatch.getSizes());

  SmallVector<Value> inits = dispatch.getInits();
  if (kernel.scratchBytes)
    inits.push_back(tensor::EmptyOp::create(
        b, ArrayRef(ShapedType::kDynamic), b.getI8Type(),
        mirror(b, kernel.scratchBytes, values)));
  SmallVector<Value> sizes;
  for (ValueRange tensors :
       {ValueRange(dispatch.getInputs()), ValueRange(inits)})
    for (Value tensor : tensors)
      llvm::append_range(sizes,
                         tensor::createDynamicDimValues(b, b.getLoc(), tensor));
  llvm::append_range(sizes, dispatch.getSizes());

  auto launch = LaunchOp::create(
      b, TypeRange(ValueRange(inits)), b.getArrayAttr(dispatch.getKernelAttr()),
      mirror(b, kernel.blocks, values), dispatch.getInputs(), inits, sizes,
      ValueRange(), ValueRange());
  dispatch.replaceAllUsesWith(
      launch.getResults().take_front(dispatch.getNumResults()));
  dispatch.erase();
}

void dispatch::createEntryPoint(LLVM::LLVMFuncOp lowered, FunctionType type,
                                const Kernel &kernel) {
  ImplicitLocOpBuilder b(lowered.getLoc(), lowered);
  ArrayRef<Type> inputs = type.getInputs().drop_back(2);
  unsigned numBuffers = 0;
  unsigned numSizes = 0;
  for (Type input : inputs) {
    auto buffer = dyn_cast<MemRefType>(input);
    numBuffers += buffer ? 1 : 0;
    numSizes += buffer ? buffer.getNumDynamicDims() : 1;
  }
  SmallVector<Type> types(numBuffers,
                          LLVM::LLVMPointerType::get(b.getContext()));
  types.append(numSizes, b.getI64Type());
  llvm::append_range(types, type.getInputs().take_back(2));
  LLVM::LLVMFuncOp entry =
      openWrapper(b, lowered,
                  LLVM::LLVMFunctionType::get(
                      LLVM::LLVMVoidType::get(b.getContext()), types));

  unsigned nextBuffer = 0;
  unsigned nextSize = numBuffers;
  SmallVector<Value> arguments = describeArguments(
      b, inputs, [&] { return entry.getArgument(nextBuffer++); },
      [&] { return entry.getArgument(nextSize++); });
  llvm::append_range(arguments, entry.getArguments().take_back(2));
  LLVM::CallOp::create(b, lowered, arguments);
  LLVM::ReturnOp::create(b, ValueRange());

  // LLVM would keep a `noalias` buffer's values across a barrier, though in
  // lockstep other threads change them there.
  StringAttr noAlias = b.getStringAttr(LLVM::LLVMDialect::getNoAliasAttrName());
  for (unsigned buffer : llvm::seq(numBuffers)) {
    entry.setArgAttr(buffer, LLVM::LLVMDialect::getAlignAttrName(),
                     b.getI64IntegerAttr(
                         getSafeAlignment(cast<MemRefType>(inputs[buffer]))));
    if (!kernel.isInLockstep)
      entry.setArgAttr(buffer, noAlias, b.getUnitAttr());
  }
  if (kernel.isInLockstep)
    for (unsigned argument : llvm::seq(lowered.getNumArguments()))
      lowered.removeArgAttr(argument, noAlias);
  markAsKernel(*kernel.target, entry, nestThreads, kernel.failures);
}
