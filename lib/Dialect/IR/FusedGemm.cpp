// The window of a stored weight that a fused GEMM reads, and its verifier.

#include "diecast/Dialect/IR/Dialect.h"

#include "diecast/Numerics/MatrixScales.h"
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
  if (getNumRowAxes() != 1)
    return emitOpError("needs two offsets");
  const Encoding &weight = getWeight().getType().getEncoding();
  bool isStack = getExperts() != nullptr;
  if (isStack && weight.shape.size() != 3)
    return emitOpError("needs a stack of rank 3");
  if (isStack && getBias())
    return emitOpError("cannot have both experts and a bias");
  int64_t k = input.back();
  int64_t n = result.back();
  int64_t axis = getAxis();
  int64_t rows = isStack ? weight.shape[1] : weight.getNumRows();
  int64_t columns = isStack ? weight.shape[2] : weight.getNumColumns();
  if (getOffsets()[0] > rows - (axis ? n : k) ||
      getOffsets()[1] > columns - (axis ? k : n))
    return emitOpError("reads past the end of its weight");
  if (!canFuseAlong(weight, axis, getOffsets()[axis], isStack))
    return emitOpError("has a scale that varies along the contraction, in "
                       "steps other than 32 positions, or 1 for all features");
  if (getBias() && getBias().getType().getShape() != ArrayRef(n))
    return emitOpError() << "needs a bias of shape [" << n << "]";
  return success();
}
