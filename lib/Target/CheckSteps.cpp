// Checks IR that says it is a schedule, since it may have been written by hand.

#include "diecast/Target/CheckSteps.h"

#include "diecast/Dialect/Analysis/Gradients.h"
#include "diecast/Dialect/Analysis/Sizes.h"
#include "diecast/Dialect/Analysis/Views.h"
#include "diecast/Dialect/IR/Annotations.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace diecast;

static bool isFileTensor(Type type) {
  return isa<RankedTensorType>(type) && getDType(type);
}

LogicalResult diecast::checkScheduleSignature(func::FuncOp entry) {
  FailureOr<std::vector<Parameter>> parameters = getParameters(entry);
  if (failed(parameters))
    return failure();
  if (!entry->hasAttr(annotation::ranks))
    return emitError(entry.getLoc())
           << "expected a diecast.ranks on '" << entry.getName()
           << "', as diecast-shard writes it";
  DenseSet<Value> stored;
  for (Parameter &parameter : *parameters)
    if (parameter.op.getStorage())
      stored.insert(parameter.argument);
  for (BlockArgument argument : entry.getArguments())
    if (stored.contains(argument) ? !isa<StoredType>(argument.getType())
                                  : !isFileTensor(argument.getType()))
      return emitError(argument.getLoc())
             << "expected argument " << argument.getArgNumber()
             << " of a schedule to be "
             << (stored.contains(argument) ? "a stored parameter"
                                           : "a ranked tensor")
             << ", found " << argument.getType();
  for (OpOperand &result : entry.front().getTerminator()->getOpOperands()) {
    bool isGradient = !!getGradientName(entry, result.getOperandNumber());
    if (isGradient ? !result.get().getDefiningOp<ReduceWaitOp>()
                   : !isFileTensor(result.get().getType()))
      return emitError(result.getOwner()->getLoc())
             << "expected result " << result.getOperandNumber()
             << " of a schedule to be "
             << (isGradient ? "a diecast.reduce_wait's" : "a ranked tensor")
             << ", found " << result.get().getType();
  }
  return success();
}

/// An empty tensor has no buffer, and only lends its shape.
static bool isEmptyTensor(Value value) {
  while (value.getDefiningOp() && isReshape(value.getDefiningOp()))
    value = value.getDefiningOp()->getOperand(0);
  return value.getDefiningOp<tensor::EmptyOp>();
}

/// The operands whose values a step reads.
static SmallVector<Value> getRead(Operation *step) {
  return TypeSwitch<Operation *, SmallVector<Value>>(step)
      .Case<DispatchOp, LaunchOp>([](auto op) { return op.getInputs(); })
      .Case([](UpdateOp op) { return op->getOperands(); })
      .Case([](DestinationStyleOpInterface op) { return op.getDpsInputs(); })
      .Default([](Operation *op) { return op->getOperands(); });
}

namespace {

class StepChecker {
public:
  explicit StepChecker(func::FuncOp entry) : sizes(entry.front()) {
    Gradients gradients = getGradients(entry);
    for (BlockArgument argument : entry.getArguments())
      if (StringAttr name = getParameterName(entry, argument.getArgNumber());
          name && gradients.contains(name) &&
          isa<StoredType>(argument.getType()))
        trained.insert(name);
  }

  LogicalResult check(Operation *op) {
    for (Type type : op->getResultTypes())
      if (isa<ShapedType>(type) && !isFileTensor(type))
        return refuse(op) << "gives " << type << ", which no buffer can hold";
    if (isReshape(op) || isa<tensor::EmptyOp, cf::AssertOp>(op) ||
        (op->getNumResults() == 1 && sizes.isSize(op->getResult(0))))
      return success();
    if (!isa<EncodeOp, GatherStartOp, GatherWaitOp, ReleaseOp, ReduceStartOp,
             ReduceWaitOp, CastOp, LookupOp, FusedGemmOp, MergedGemmOp,
             MatmulOp, TransposedMatmulOp, AttentionOp, UpdateOp, DispatchOp,
             LaunchOp, YieldOp, func::ReturnOp>(op))
      return refuse(op) << "is neither a step, a reshape nor a size; put it "
                           "in a kernel, or give IR from before "
                           "diecast-schedule";
    for (Value value : getRead(op)) {
      if (isEmptyTensor(value))
        return refuse(op) << "reads a tensor.empty, which has no values";
      if (value.getDefiningOp<ReduceWaitOp>() && !isa<func::ReturnOp>(op))
        return refuse(op) << "reads a reduced gradient, which can only be "
                             "returned";
    }
    return checkCollective(op);
  }

private:
  static InFlightDiagnostic refuse(Operation *op) {
    return emitError(op->getLoc())
           << "this '" << op->getName() << "' of a schedule ";
  }

  LogicalResult checkCollective(Operation *op) {
    if (auto gather = dyn_cast<GatherStartOp>(op)) {
      GatherStartOp first =
          gathers.try_emplace(gather.getGroup(), gather).first->second;
      if (!llvm::equal(first.getShards(), gather.getShards()))
        return refuse(op) << "has other shards than the first gather of '"
                          << gather.getGroup() << "'";
    }
    if (auto reduction = dyn_cast<ReduceStartOp>(op))
      for (Attribute name : reduction.getParameters())
        if (!trained.contains(name))
          return refuse(op) << "names " << name
                            << ", which is no parameter with a gradient";
    return success();
  }

  SizeAnalysis sizes;
  DenseSet<Attribute> trained;
  llvm::StringMap<GatherStartOp> gathers;
};

} // namespace

LogicalResult diecast::checkSteps(func::FuncOp entry) {
  if (failed(checkScheduleSignature(entry)))
    return failure();
  StepChecker checker(entry);
  auto check = [&](Operation *op) { return WalkResult(checker.check(op)); };
  return failure(
      entry.front().walk<WalkOrder::PreOrder>(check).wasInterrupted());
}

static bool takesBuffersAndSizes(LLVM::LLVMFuncOp kernel) {
  Builder b(kernel);
  Type pointer = b.getType<LLVM::LLVMPointerType>();
  return kernel.getFunctionType() ==
         LLVM::LLVMFunctionType::get(
             b.getI32Type(),
             {pointer, pointer, b.getI64Type(), b.getI64Type()});
}

/// Whether `kernel` has the arguments that GpuABI.h gives it for `launch`.
static bool takesArgumentsOf(LaunchOp launch, LLVM::LLVMFuncOp kernel) {
  SmallVector<bool> isPointer(
      launch.getInputs().size() + launch.getNumResults(), true);
  isPointer.append(launch.getSizes().size(), false);
  for (size_t left = launch.getParameters().size(); left > 0; --left)
    isPointer.append({true, false, false, false});
  if (kernel->hasAttr(annotation::inputBox) ||
      kernel->hasAttr(annotation::shardBox))
    isPointer.push_back(true);
  isPointer.append({true, false});
  return kernel.getResultTypes().empty() &&
         llvm::equal(kernel.getArgumentTypes(), isPointer,
                     [](Type type, bool pointer) {
                       return pointer ? isa<LLVM::LLVMPointerType>(type)
                                      : type.isInteger(64);
                     });
}

LogicalResult diecast::checkKernelCalls(func::FuncOp entry,
                                        Operation *kernels) {
  SymbolTable symbols(kernels);
  StringAttr holder = SymbolTable::getSymbolName(kernels);
  auto check = [&](Operation *call, SymbolRefAttr name) -> LogicalResult {
    auto launch = dyn_cast<LaunchOp>(call);
    if (!!launch != isa<gpu::GPUModuleOp>(kernels))
      return emitError(call->getLoc())
             << "a '" << call->getName() << "' is no step for the result of "
             << getStage(entry);
    auto kernel = symbols.lookup<LLVM::LLVMFuncOp>(name.getLeafReference());
    if (name.getRootReference() != holder ||
        name.getNestedReferences().size() != 1 || !kernel ||
        kernel.isExternal() || kernel.getLinkage() != LLVM::Linkage::External)
      return emitError(call->getLoc())
             << "expected " << name << " to be an llvm.func with a body and "
             << "external linkage, in the module of kernels " << holder;
    if (launch ? takesArgumentsOf(launch, kernel)
               : takesBuffersAndSizes(kernel))
      return success();
    return emitError(call->getLoc())
           << "expected " << name << " to "
           << (launch ? "take this launch's arguments, as GpuABI.h lists them"
                      : "have the type (ptr, ptr, i64, i64) -> i32")
           << ", found " << kernel.getFunctionType();
  };
  WalkResult result = entry.walk([&](Operation *op) -> WalkResult {
    if (auto dispatch = dyn_cast<DispatchOp>(op))
      return check(op, dispatch.getKernel());
    if (auto launch = dyn_cast<LaunchOp>(op))
      for (auto name : launch.getKernels().getAsRange<SymbolRefAttr>())
        if (failed(check(op, name)))
          return failure();
    return success();
  });
  return failure(result.wasInterrupted());
}
