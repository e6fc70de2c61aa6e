// Lays a contraction's activation out as the rows that a fused GEMM multiplies.

#ifndef DIECAST_LIB_DIALECT_TRANSFORMS_FUSE_GEMMINPUT_H
#define DIECAST_LIB_DIALECT_TRANSFORMS_FUSE_GEMMINPUT_H

#include "diecast/Dialect/IR/StridedView.h"

namespace diecast {

/// A contraction's loops by their part in result[m, n] = input[m, k] * weight.
/// Those of n and k are in the order in which the weight stores them.
struct GemmLoops {
  llvm::SmallVector<unsigned> m, n, k;
};

// In both, `weight` has the axis that each loop walks in the weight.

/// Whether the loops that index `input` reach no element twice, as in a 1x1 or
/// a patch convolution. Its rows then take no more memory than it does.
bool readsEachOnce(mlir::OpOperand &input,
                   llvm::ArrayRef<StridedView::Axis> weight);

/// The activation as [m..., k], before its rounding, which the kernel does.
mlir::Value createGemmInput(mlir::OpBuilder &builder, mlir::OpOperand &input,
                            const GemmLoops &loops,
                            llvm::ArrayRef<StridedView::Axis> weight);

} // namespace diecast

#endif // DIECAST_LIB_DIALECT_TRANSFORMS_FUSE_GEMMINPUT_H
