// Evaluates the integers that follow from constants, without changing the IR.

#ifndef DIECAST_LIB_DIALECT_TRANSFORMS_IMPORT_KNOWNINTEGERS_H
#define DIECAST_LIB_DIALECT_TRANSFORMS_IMPORT_KNOWNINTEGERS_H

#include "mlir/Dialect/Linalg/IR/Linalg.h"

namespace diecast {

/// JAX keeps a loop's counter in a tensor and computes on it with generics,
/// which upstream's folders do not look into. This does, one element at a time.
class KnownIntegers {
public:
  /// The value of an integer, or of the only element of a tensor of integers.
  /// Null if it is not known.
  mlir::IntegerAttr get(mlir::Value value);

  /// Takes a block argument to have that value. Null makes it unknown.
  void assume(mlir::Value argument, mlir::IntegerAttr value) {
    assumed[argument] = value;
  }

private:
  using Indices = llvm::SmallVector<int64_t>;

  /// `position` counts a tensor's elements in row-major order.
  mlir::IntegerAttr evaluate(mlir::Value value, int64_t position);
  mlir::IntegerAttr read(mlir::Value tensor, llvm::ArrayRef<int64_t> indices);
  std::optional<Indices> evaluateAll(llvm::ArrayRef<mlir::OpFoldResult> list);
  mlir::IntegerAttr evaluateSlice(mlir::tensor::ExtractSliceOp op,
                                  llvm::ArrayRef<int64_t> indices);
  mlir::IntegerAttr evaluateLoops(mlir::OpResult result,
                                  llvm::ArrayRef<int64_t> indices);
  mlir::IntegerAttr fold(mlir::Operation *op, int64_t position);

  llvm::DenseMap<mlir::Value, mlir::IntegerAttr> assumed;
  /// Bounds the time and the stack that one question takes.
  int64_t stepsLeft = 0;
};

} // namespace diecast

#endif // DIECAST_LIB_DIALECT_TRANSFORMS_IMPORT_KNOWNINTEGERS_H
