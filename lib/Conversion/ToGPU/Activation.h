// Finds the elementwise dispatch that a GEMM's epilogue can do.

#ifndef DIECAST_CONVERSION_TOGPU_ACTIVATION_H
#define DIECAST_CONVERSION_TOGPU_ACTIVATION_H

#include "diecast/Dialect/IR/Dialect.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"

namespace diecast::emit {

struct Activation {
  DispatchOp dispatch;
  /// The only op of its kernel, but for constants.
  mlir::linalg::GenericOp op;
  /// Which of that op's inputs is the product. `operands` are the others, in
  /// order and in any shape, all defined before the product.
  unsigned productOperand = 0;
  llvm::SmallVector<mlir::Value> operands;
  /// The reshapes between the product and the dispatch.
  llvm::SmallVector<mlir::Operation *> reshapes;
};

/// Empty unless only that dispatch reads the values of `product`.
std::optional<Activation> findActivation(mlir::Value product,
                                         const mlir::SymbolTable &symbols);

/// Erases the dispatch, for `result`, which has its values in the product's
/// shape.
void replaceActivation(const Activation &activation, mlir::Value result);

} // namespace diecast::emit

#endif // DIECAST_CONVERSION_TOGPU_ACTIVATION_H
