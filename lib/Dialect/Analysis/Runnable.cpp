// Which ops and types Diecast's own back end can run.

#include "diecast/Dialect/Analysis/Runnable.h"

#include "diecast/Dialect/IR/Dialect.h"
#include "mlir/Dialect/Bufferization/IR/BufferizableOpInterface.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

using namespace mlir;
using namespace diecast;

static LogicalResult checkRunnableOp(Operation *op) {
  if (isa_and_present<DiecastDialect>(op->getDialect()) ||
      isa<cf::AssertOp, func::ReturnOp, tensor::EmptyOp>(op))
    return success();
  static constexpr StringLiteral dialects[] = {"affine", "arith", "linalg",
                                               "math",   "scf",   "tensor"};
  bool hasTensors =
      llvm::any_of(op->getOperandTypes(), llvm::IsaPred<TensorType>) ||
      llvm::any_of(op->getResultTypes(), llvm::IsaPred<TensorType>);
  bool becomesGeneric =
      OpTrait::hasElementwiseMappableTraits(op) && op->getNumResults() == 1;
  if (!op->isRegistered() ||
      !llvm::is_contained(dialects, op->getName().getDialectNamespace()) ||
      (hasTensors && !becomesGeneric &&
       !isa<bufferization::BufferizableOpInterface>(op) &&
       !op->hasTrait<OpTrait::IsTerminator>()))
    return emitError(op->getLoc()) << "unsupported op '" << op->getName()
                                   << "'; docs/input.md lists what compiles";
  for (Type type : op->getResultTypes())
    if (!getDType(type) && !type.isSignlessInteger())
      return emitError(op->getLoc())
             << "unsupported type " << type << " in op '" << op->getName()
             << "'; docs/input.md lists the types that ops can compute in";
  return success();
}

LogicalResult diecast::checkRunnable(func::FuncOp entry) {
  return failure(entry.front()
                     .walk<WalkOrder::PreOrder>([](Operation *op) {
                       return WalkResult(checkRunnableOp(op));
                     })
                     .wasInterrupted());
}
