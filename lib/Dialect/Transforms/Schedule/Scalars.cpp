// Passes scalar arguments and results as tensors, which is all that a run has.

#include "Schedule/Scalars.h"

#include "diecast/Dialect/Analysis/Program.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace diecast;

static bool isScalar(Value value) { return !isa<TensorType>(value.getType()); }

/// Whether the shape of a result depends on the scalar that `use` reads.
static bool givesSize(OpOperand &use) {
  return TypeSwitch<Operation *, bool>(use.getOwner())
      .Case<tensor::EmptyOp, tensor::ExpandShapeOp, tensor::GenerateOp,
            tensor::PadOp>(
          [](auto op) { return !op.getType().hasStaticShape(); })
      .Case([&](tensor::SplatOp op) { return &use != &op.getInputMutable(); })
      .Case([&](tensor::ExtractSliceOp op) {
        return llvm::is_contained(op.getSizes(), use.get());
      })
      .Default(false);
}

/// The runtime plans its memory before it reads any input's values. An offset
/// needs no plan, since kernels read it and check it.
static LogicalResult checkDecidesNoSize(BlockArgument argument) {
  SetVector<Value> derived;
  derived.insert(argument);
  for (size_t next = 0; next < derived.size(); ++next)
    for (OpOperand &use : derived[next].getUses()) {
      Operation *user = use.getOwner();
      // A tensor in a region is a kernel's own temporary.
      if (user->getBlock() != argument.getOwner())
        continue;
      if (!givesSize(use)) {
        derived.insert_range(
            llvm::make_filter_range(user->getResults(), isScalar));
        continue;
      }
      InFlightDiagnostic error = emitError(user->getLoc());
      error << "the shape of this '" << user->getName()
            << "' depends on the value of argument " << argument.getArgNumber()
            << ", but shapes are planned before values are read; pass a tensor "
               "that has this size, and take its tensor.dim";
      error.attachNote(argument.getLoc()) << "the argument is here";
      return error;
    }
  return success();
}

LogicalResult diecast::passScalarsAsTensors(func::FuncOp entry) {
  OpBuilder builder(entry.getBody());
  for (BlockArgument argument : entry.getArguments()) {
    if (!argument.getType().isIntOrIndexOrFloat())
      continue;
    if (failed(checkDecidesNoSize(argument)))
      return failure();
    argument.setType(RankedTensorType::get({}, argument.getType()));
    Value scalar = tensor::ExtractOp::create(builder, argument.getLoc(),
                                             argument, ValueRange());
    argument.replaceAllUsesExcept(scalar, scalar.getDefiningOp());
  }

  Operation *end = entry.front().getTerminator();
  builder.setInsertionPoint(end);
  for (OpOperand &result : end->getOpOperands()) {
    Value scalar = result.get();
    if (!scalar.getType().isIntOrIndexOrFloat())
      continue;
    Value empty = tensor::EmptyOp::create(
        builder, end->getLoc(), ArrayRef<int64_t>(), scalar.getType());
    result.set(linalg::FillOp::create(builder, end->getLoc(), scalar, empty)
                   .getResult(0));
  }
  updateSignature(entry);
  return success();
}
