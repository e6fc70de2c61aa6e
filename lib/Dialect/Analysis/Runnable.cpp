// Which ops and types Diecast's own back end can run.

#include "diecast/Dialect/Analysis/Runnable.h"

#include "diecast/Dialect/Analysis/HostOps.h"
#include "diecast/Dialect/Analysis/Shardings.h"
#include "diecast/Dialect/IR/Dialect.h"
#include "mlir/Dialect/Bufferization/IR/BufferizableOpInterface.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

using namespace mlir;
using namespace diecast;

static LogicalResult checkFileType(Type type, Location location,
                                   const Twine &what) {
  if (isa<StoredType>(type) ||
      (getDType(type) && (isPlainTensor(type) || !isa<ShapedType>(type))))
    return success();
  return emitError(location)
         << "expected " << what
         << " to be a ranked tensor or a scalar of f32, bf16, f16, f64, i1, "
            "i8, i16, i32, i64 or index, found "
         << type;
}

static LogicalResult checkSignature(func::FuncOp entry) {
  for (BlockArgument argument : entry.getArguments())
    if (failed(checkFileType(argument.getType(), argument.getLoc(),
                             "argument " + Twine(argument.getArgNumber()))))
      return failure();
  for (auto [index, type] : llvm::enumerate(entry.getResultTypes()))
    if (failed(checkFileType(type, entry.getLoc(), "result " + Twine(index))))
      return failure();
  return success();
}

static bool isKnown(Operation *op) {
  if (isa_and_present<DiecastDialect>(op->getDialect()) || isSharding(op) ||
      isa<cf::AssertOp, func::ReturnOp, tensor::EmptyOp>(op))
    return true;
  static constexpr StringLiteral dialects[] = {"affine", "arith", "linalg",
                                               "math",   "scf",   "tensor"};
  bool hasTensors =
      llvm::any_of(op->getOperandTypes(), llvm::IsaPred<TensorType>) ||
      llvm::any_of(op->getResultTypes(), llvm::IsaPred<TensorType>);
  bool becomesGeneric =
      OpTrait::hasElementwiseMappableTraits(op) && op->getNumResults() == 1;
  return op->isRegistered() &&
         llvm::is_contained(dialects, op->getName().getDialectNamespace()) &&
         (!hasTensors || becomesGeneric ||
          isa<bufferization::BufferizableOpInterface>(op) ||
          op->hasTrait<OpTrait::IsTerminator>());
}

static LogicalResult checkRunnableOp(Operation *op) {
  if (auto call = dyn_cast<func::CallOp>(op))
    return emitError(op->getLoc())
           << "unsupported call: '" << call.getCallee()
           << "' is recursive or has no body, or has branches";
  if (!isKnown(op))
    return emitError(op->getLoc()) << "unsupported op '" << op->getName()
                                   << "'; docs/input.md lists what compiles";
  if (std::optional<arith::RoundingMode> mode = getOtherRounding(op))
    return emitError(op->getLoc())
           << "unsupported rounding mode " << stringifyEnum(*mode)
           << "; Diecast rounds to nearest even";
  for (Type type : op->getResultTypes()) {
    if (isa<TensorType, BaseMemRefType>(type) && !isPlainTensor(type))
      return emitError(op->getLoc())
             << "unsupported op '" << op->getName()
             << "': expected ranked tensors, found " << type;
    // The op that fills an empty tensor has the better location.
    if (!getDType(type) && !type.isSignlessInteger() &&
        !isa<tensor::EmptyOp>(op) && !isSharding(op) &&
        !isa<StoredType, TokenType>(type))
      return emitError(op->getLoc())
             << "unsupported type " << type << " in op '" << op->getName()
             << "'; docs/input.md lists the types that ops can compute in";
  }
  return success();
}

LogicalResult diecast::checkRunnable(func::FuncOp entry) {
  auto check = [](Operation *op) { return WalkResult(checkRunnableOp(op)); };
  return failure(
      failed(checkSignature(entry)) ||
      entry.front().walk<WalkOrder::PreOrder>(check).wasInterrupted());
}
