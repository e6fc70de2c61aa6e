// Numbers the iterations of some of a linalg op's loops, for threads to share.

#ifndef DIECAST_CONVERSION_TOGPU_DISPATCH_SPACE_H
#define DIECAST_CONVERSION_TOGPU_DISPATCH_SPACE_H

#include "mlir/Dialect/Linalg/IR/Linalg.h"

namespace diecast::dispatch {

/// An index for each loop of the op.
using Point = llvm::SmallVector<mlir::Value>;

/// Iterations in row-major order, in runs that one thread takes together so
/// that its accesses can be wide.
class Space {
public:
  /// `extents` has one for each loop of the op, and `loops` picks from those.
  /// Without an op, every index is exact.
  Space(mlir::ImplicitLocOpBuilder &b, mlir::linalg::LinalgOp op,
        llvm::ArrayRef<unsigned> loops, llvm::ArrayRef<mlir::Value> extents,
        int64_t longestRun);

  mlir::Value getNumRuns() const { return numRuns; }

  /// Copies of `point` for the iterations of a run. Loops that every operand
  /// moves through together need no division: the last of them counts past its
  /// extent, which in dense memory gives the same addresses.
  llvm::SmallVector<Point> locate(mlir::ImplicitLocOpBuilder &b,
                                  mlir::Value run, Point point) const;

private:
  llvm::SmallVector<mlir::Value> split(mlir::ImplicitLocOpBuilder &b,
                                       mlir::Value run, mlir::Type type) const;

  /// Loops that count as one.
  struct Axis {
    llvm::SmallVector<unsigned> loops;
    /// For the last axis, in runs.
    mlir::Value extent;
  };
  llvm::SmallVector<Axis> axes;
  int64_t runLength = 1;
  mlir::Value numRuns;
};

} // namespace diecast::dispatch

#endif // DIECAST_CONVERSION_TOGPU_DISPATCH_SPACE_H
