// Finds the bias and roundings after a contraction that its fused GEMM can do.

#ifndef DIECAST_LIB_DIALECT_TRANSFORMS_FUSE_GEMMEPILOGUE_H
#define DIECAST_LIB_DIALECT_TRANSFORMS_FUSE_GEMMEPILOGUE_H

#include "diecast/Dialect/IR/StridedView.h"

namespace diecast {

class GemmEpilogue {
public:
  /// `features` tells which of the `n` features each element of `sums` is.
  GemmEpilogue(mlir::Value sums, StridedView features, int64_t n,
               bool takesBias);

  /// The bias as a vector, or null if there is none.
  mlir::Value createBias(mlir::OpBuilder &builder) const;

  /// The reshapes and transposes on the way, which must follow the GEMM.
  llvm::SmallVector<mlir::Operation *> views;
  /// The dtype of the first rounding.
  mlir::Type output;
  /// What the last of those ops gives.
  mlir::Value result;

private:
  bool takeView(mlir::OpOperand &use);
  bool takeBias(mlir::OpOperand &use);

  /// Those of `result`.
  StridedView features;
  int64_t n;
  /// The tensor that holds the bias, and where in it the bias starts.
  mlir::Value bias;
  int64_t biasOffset = 0;
};

} // namespace diecast

#endif // DIECAST_LIB_DIALECT_TRANSFORMS_FUSE_GEMMEPILOGUE_H
