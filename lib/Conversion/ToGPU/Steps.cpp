// Generates kernels for the steps that a CPU's runtime does by itself.

#include "ToGPU/Steps.h"

#include "ToGPU/Decode.h"
#include "ToGPU/Emit/Widen.h"
#include "ToGPU/Gemm/Lowering.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace diecast;
using namespace diecast::emit;

static LogicalResult checkParameter(Location location, StoredType type) {
  const Encoding &encoding = type.getEncoding();
  if (!canWiden(encoding.format))
    return emitError(location)
           << "no GPU kernel reads the format " << encoding.format.getName()
           << "; choose another in the policy, or use target cpu";
  if (std::max(encoding.getNumRows(), encoding.getNumColumns()) > longestAxis)
    return emitError(location)
           << "a GPU takes parameters of up to " << longestAxis
           << " rows and columns, found " << type;
  return success();
}

static LogicalResult checkParameters(Operation *step) {
  WalkResult result = step->walk([](Operation *op) {
    for (Type type : op->getOperandTypes())
      if (auto stored = dyn_cast<StoredType>(type);
          stored && failed(checkParameter(op->getLoc(), stored)))
        return WalkResult::interrupt();
    return WalkResult::advance();
  });
  return failure(result.wasInterrupted());
}

static LogicalResult decode(StepBuilder &e, Operation *op, ValueRange indices,
                            Value init) {
  Value parameter = op->getOperand(0);
  Attribute kernel = e.getKernel(
      indices.empty() ? "decode" : "lookup", getKernelKey(op), decodeThreads,
      [&](Kernel &body) {
        emitDecode(body, cast<StoredType>(parameter.getType()).getEncoding(),
                   getElementTypeOrSelf(init), !indices.empty());
      });
  Int count =
      e.multiplyExtents(init, 0, cast<ShapedType>(init.getType()).getRank());
  op->replaceAllUsesWith(
      LaunchOp::create(e, init.getType(), e.getArrayAttr(kernel),
                       Values{count.ceilDiv(decodeThreads)}, indices, init,
                       Values{count}, parameter, Values{count}));
  op->erase();
  return success();
}

static LogicalResult lowerStep(StepBuilder &e, GemmLowering &gemms,
                               Operation *step) {
  e.setLoc(step->getLoc());
  e.setInsertionPoint(step);
  return TypeSwitch<Operation *, LogicalResult>(step)
      .Case<MergedGemmOp, FusedGemmOp, MatmulOp>(
          [&](auto op) { return gemms.lower(op); })
      .Case([&](CastOp op) {
        return decode(e, op, {},
                      tensor::EmptyOp::create(e, op.getType().getShape(),
                                              op.getType().getElementType()));
      })
      .Case([&](LookupOp op) {
        return decode(e, op, op.getIndices(), op.getInit());
      });
}

LogicalResult diecast::lowerSteps(ArrayRef<func::FuncOp> entries,
                                  gpu::GPUModuleOp kernels,
                                  const TargetInfo &target) {
  StepBuilder e(kernels, target);
  GemmLowering gemms(e, kernels->getParentOp());
  SmallVector<Operation *> steps;
  for (func::FuncOp entry : entries)
    for (Operation &op : entry.front()) {
      if (isa<TransposedMatmulOp>(op))
        return op.emitOpError("is for a CPU; for a GPU, run diecast-schedule "
                              "without cpu-steps");
      if (isa<MergedGemmOp, FusedGemmOp, MatmulOp, CastOp, LookupOp>(op))
        steps.push_back(&op);
    }
  for (Operation *step : steps)
    if (failed(checkParameters(step)) || failed(lowerStep(e, gemms, step)))
      return failure();
  return success();
}
