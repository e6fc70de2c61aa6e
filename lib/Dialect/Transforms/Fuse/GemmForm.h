// Brings the operands and result of a contraction into row-major GEMM order.

#ifndef DIECAST_LIB_DIALECT_TRANSFORMS_FUSE_GEMMFORM_H
#define DIECAST_LIB_DIALECT_TRANSFORMS_FUSE_GEMMFORM_H

#include "mlir/Dialect/Linalg/IR/Linalg.h"

namespace diecast {

/// `value`, whose axes follow `map`, transposed so that they follow `loops`.
mlir::Value orderAxes(mlir::OpBuilder &builder, mlir::Value value,
                      mlir::AffineMap map, llvm::ArrayRef<unsigned> loops);

/// The inverse: `value`, whose axes follow `loops`, transposed so that they
/// follow `map`, and with the shape of `like`.
mlir::Value restoreAxes(mlir::OpBuilder &builder, mlir::Value value,
                        llvm::ArrayRef<unsigned> loops, mlir::AffineMap map,
                        mlir::Type like);

/// A destination with the shape of `input`, but `columns` for its last axis.
mlir::Value createGemmDestination(mlir::OpBuilder &builder, mlir::Value input,
                                  mlir::OpFoldResult columns,
                                  mlir::Type element);

/// Groups the axes after the first `kept` into one; with none after them, the
/// grouping drops a last axis of size 1.
llvm::SmallVector<mlir::ReassociationIndices> groupTrailing(int64_t kept,
                                                            int64_t rank);

} // namespace diecast

#endif // DIECAST_LIB_DIALECT_TRANSFORMS_FUSE_GEMMFORM_H
