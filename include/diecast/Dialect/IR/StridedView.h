// Where the elements of a view lie in the tensor that it views.

#ifndef DIECAST_DIALECT_IR_STRIDEDVIEW_H
#define DIECAST_DIALECT_IR_STRIDEDVIEW_H

#include "mlir/Dialect/Linalg/IR/Linalg.h"

namespace diecast {

/// Where the elements of a view lie in its root, counted in row-major order.
/// The transpose of rows 2 and 3 of a [6, 4] tensor has offset 8 and axes
/// {4, stride 1} and {2, stride 4}.
struct StridedView {
  struct Axis {
    /// Dynamic only if the stride is 0.
    int64_t size = 1;
    /// 0 if the axis is broadcast, or has size 1.
    int64_t stride = 0;
  };

  int64_t offset = 0;
  llvm::SmallVector<Axis> axes;
};

/// One axis that walks `axes` in row-major order, if there is one.
std::optional<StridedView::Axis>
mergeAxes(llvm::ArrayRef<StridedView::Axis> axes);

/// Splits `axis` into axes of these sizes. One that is dynamic takes what the
/// others leave.
std::optional<llvm::SmallVector<StridedView::Axis>>
splitAxis(StridedView::Axis axis, llvm::ArrayRef<int64_t> sizes);

/// The axes that the loops of a linalg op walk in an operand that has `axes`.
std::optional<llvm::SmallVector<StridedView::Axis>>
getLoopAxes(mlir::OpOperand &operand, llvm::ArrayRef<StridedView::Axis> axes);

} // namespace diecast

#endif // DIECAST_DIALECT_IR_STRIDEDVIEW_H
