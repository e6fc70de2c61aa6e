// Ops that rearrange or convert values without computing new ones.

#ifndef DIECAST_DIALECT_ANALYSIS_VIEWS_H
#define DIECAST_DIALECT_ANALYSIS_VIEWS_H

#include "diecast/Dialect/IR/StridedView.h"

namespace diecast {

/// The operand whose values `op` passes on, if it is a view: a transpose,
/// broadcast, copy, reshape, static slice, pick, cast between plain floats, or
/// a host's op with ViewOpInterface.
mlir::OpOperand *getViewSource(mlir::Operation *op);

/// Whether the operand is the source of a view.
bool feedsView(mlir::OpOperand &operand);

/// Whether a view changes the dtype.
bool isConversion(mlir::Operation *view);

/// Whether `op` is one of upstream's that keep all elements in their row-major
/// order, and whose result a schedule leaves in its source's buffer.
bool isReshape(mlir::Operation *op);

/// The views that lead to `value`, the first one first.
llvm::SmallVector<mlir::Operation *> getViewChain(mlir::Value value);

/// The value at the start of those views.
mlir::Value getViewRoot(mlir::Value value);

/// Whether `value` is a view of an argument that is a parameter.
bool viewsParameter(mlir::Value value);

/// The operand that `value` reaches through views, unless it reaches several.
mlir::OpOperand *findOnlyConsumer(mlir::Value value);

/// A pick counts as a broadcast of the stack's first matrix.
/// Fails if the root is dynamic, or if strides cannot describe the view.
std::optional<StridedView> getStridedView(mlir::Value value);

/// The same for an operand of a linalg op, with one axis for each loop.
std::optional<StridedView> getLoopView(mlir::OpOperand &operand);

} // namespace diecast

#endif // DIECAST_DIALECT_ANALYSIS_VIEWS_H
