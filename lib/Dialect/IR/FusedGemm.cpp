// The window of a stored weight that a fused GEMM reads, and its verifier.

#include "diecast/Dialect/IR/GemmWindow.h"

#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace diecast;

int64_t FusedGemmOp::getFirstRow() {
  ArrayRef<int64_t> shape = getWeight().getType().getShape();
  int64_t row = getOffsets()[0];
  for (int64_t axis = 1; axis < getNumRowAxes(); ++axis)
    row = row * shape[axis] + getOffsets()[axis];
  return row;
}

WeightWindow diecast::getWindow(FusedGemmOp op) {
  return {.rowAxes = op.getNumRowAxes(),
          .isStack = op.getExperts() != nullptr,
          .axis = static_cast<int64_t>(op.getAxis()),
          .firstRow = op.getFirstRow(),
          .firstColumn = op.getFirstColumn(),
          .n = op.getType().getShape().back(),
          .k = op.getInput().getType().getShape().back()};
}

WeightMatrix diecast::getWeightMatrix(FusedGemmOp op) {
  return *WeightMatrix::get(op.getWeight().getType().getEncoding(),
                            getWindow(op));
}

/// Checks what `getWindow` relies on.
static LogicalResult verifyRowOffsets(FusedGemmOp op) {
  if (op.getNumRowAxes() == 1)
    return success();
  ArrayRef<int64_t> shape = op.getWeight().getType().getShape();
  if (op.getExperts())
    return op.emitOpError("needs two offsets, since it has experts");
  if (op.getOffsets().size() > shape.size())
    return op.emitOpError("has more offsets than its weight has axes");
  for (auto [offset, extent] : llvm::zip(op.getOffsets().drop_back(), shape))
    if (offset >= extent)
      return op.emitOpError("has an offset of ")
             << offset << " on an axis of size " << extent;
  return success();
}

LogicalResult FusedGemmOp::verify() {
  ArrayRef<int64_t> input = getInput().getType().getShape();
  ArrayRef<int64_t> result = getType().getShape();
  if (input.empty() || result.empty() ||
      failed(verifyCompatibleShape(input.drop_back(), result.drop_back())) ||
      ShapedType::isDynamic(input.back()) ||
      ShapedType::isDynamic(result.back()))
    return emitOpError("needs shapes [..., k] and [..., n], k and n static");
  if (llvm::any_of(getOperandTypes(), llvm::IsaPred<TensorType>) &&
      llvm::any_of(getOperandTypes(), llvm::IsaPred<MemRefType>))
    return emitOpError("cannot mix tensors and memrefs");
  if (getExperts() && getExperts().getType().getRank() != 1)
    return emitOpError("needs a vector of experts");
  if (failed(verifyRowOffsets(*this)))
    return failure();
  const Encoding &weight = getWeight().getType().getEncoding();
  bool isStack = getExperts() != nullptr;
  if (isStack && weight.shape.size() != 3)
    return emitOpError("needs a stack of rank 3");
  if (isStack && getBias())
    return emitOpError("cannot have both experts and a bias");
  int64_t n = result.back();
  if (!WeightMatrix::get(weight, getWindow(*this)))
    return emitOpError("reads past the end of its weight");
  if (!canFuse(weight, getWindow(*this)))
    return emitOpError("has a scale that varies along the contraction, in "
                       "steps other than 32 positions, or 1 for all features");
  if (getBias() && getBias().getType().getShape() != ArrayRef(n))
    return emitOpError() << "needs a bias of shape [" << n << "]";
  return success();
}
