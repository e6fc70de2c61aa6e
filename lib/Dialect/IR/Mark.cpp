// Which ops a diecast.mark follows, and what it may say of them.

#include "diecast/Dialect/IR/Dialect.h"

#include "mlir/Dialect/Linalg/IR/Linalg.h"

using namespace mlir;
using namespace diecast;

bool MarkOp::isNeededFor(Operation *op) {
  // The body of a linalg op or of a pad is part of that op.
  if (op->getNumResults() == 0 || op->hasTrait<OpTrait::ConstantLike>() ||
      isa<MarkOp, UseOp, tensor::EmptyOp, linalg::FillOp>(op) ||
      op->getParentOfType<linalg::LinalgOp>() ||
      op->getParentOfType<tensor::PadOp>())
    return false;
  return llvm::any_of(op->getResultTypes(),
                      llvm::IsaPred<TensorType, FloatType>) ||
         llvm::any_of(op->getOperandTypes(), llvm::IsaPred<FloatType>);
}

void MarkOp::placeAfter(Operation *op, const Properties &properties) {
  OpBuilder builder(op->getContext());
  builder.setInsertionPointAfter(op);
  for (Value result : op->getResults()) {
    if (result.use_empty())
      continue;
    auto mark = MarkOp::create(builder, op->getLoc(), result.getType(),
                               ValueRange(result), properties);
    result.replaceAllUsesExcept(mark, mark);
  }
}

LogicalResult MarkOp::verify() {
  if (getRole().has_value() != getUnit().has_value() ||
      (getCompute() && !getRole()))
    return emitOpError(
        "needs both a role and a unit, or else neither and no compute");
  return success();
}
