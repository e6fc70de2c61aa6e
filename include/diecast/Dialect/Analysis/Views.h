// Ops that rearrange or convert values without computing new ones.

#ifndef DIECAST_DIALECT_ANALYSIS_VIEWS_H
#define DIECAST_DIALECT_ANALYSIS_VIEWS_H

#include "mlir/Dialect/Linalg/IR/Linalg.h"

namespace diecast {

/// The operand whose values `op` passes on, if it is a transpose, broadcast,
/// copy, reshape, static slice, pick or cast between plain floats.
mlir::OpOperand *getViewSource(mlir::Operation *op);

/// Whether the operand is the source of a view.
bool feedsView(mlir::OpOperand &operand);

/// Whether a view changes the dtype.
bool isConversion(mlir::Operation *view);

/// Whether `op` keeps all elements in their row-major order.
bool isReshape(mlir::Operation *op);

/// The views that lead to `value`, the first one first.
llvm::SmallVector<mlir::Operation *> getViewChain(mlir::Value value);

/// The value at the start of those views.
mlir::Value getViewRoot(mlir::Value value);

/// Whether `value` is a view of an argument that is a parameter.
bool viewsParameter(mlir::Value value);

/// The operand that `value` reaches through views, unless it reaches several.
mlir::OpOperand *findOnlyConsumer(mlir::Value value);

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

/// A pick counts as a broadcast of the stack's first matrix.
/// Fails if the root is dynamic, or if strides cannot describe the view.
std::optional<StridedView> getStridedView(mlir::Value value);

/// The same for an operand of a linalg op, with one axis for each loop.
std::optional<StridedView> getLoopView(mlir::OpOperand &operand);

/// One axis that walks `axes` in row-major order, if there is one.
std::optional<StridedView::Axis>
mergeAxes(llvm::ArrayRef<StridedView::Axis> axes);

} // namespace diecast

#endif // DIECAST_DIALECT_ANALYSIS_VIEWS_H
