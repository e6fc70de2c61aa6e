// Recognises reductions that threads can share, and combines their parts.

#ifndef DIECAST_CONVERSION_TOGPU_DISPATCH_REDUCTION_H
#define DIECAST_CONVERSION_TOGPU_DISPATCH_REDUCTION_H

#include "ToGPU/Dispatch/Dispatch.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"

namespace diecast::dispatch {

/// The associative and commutative op that accumulates each of an op's results.
class Reduction {
public:
  using Values = llvm::SmallVector<mlir::Value>;

  /// Empty if the order of the op's iterations matters.
  static std::optional<Reduction> match(mlir::linalg::LinalgOp op);

  Values createIdentities(mlir::ImplicitLocOpBuilder &b) const;
  Values combine(mlir::ImplicitLocOpBuilder &b, mlir::ValueRange lhs,
                 mlir::ValueRange rhs) const;

  /// Every lane of the warp must come here, and gets the total.
  Values combineWarp(mlir::ImplicitLocOpBuilder &b,
                     const emit::TargetInfo &target, Values parts) const;

  /// Combines the totals of the warps. Every thread of the block must come
  /// here, and gets the total.
  Values combineBlock(mlir::ImplicitLocOpBuilder &b, Kernel &kernel,
                      mlir::Value thread, mlir::ValueRange totals) const;

private:
  llvm::SmallVector<mlir::Operation *> combiners;
};

} // namespace diecast::dispatch

#endif // DIECAST_CONVERSION_TOGPU_DISPATCH_REDUCTION_H
