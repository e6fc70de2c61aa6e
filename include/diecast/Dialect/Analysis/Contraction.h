// Recognises contractions, and the ops that finish their sums.

#ifndef DIECAST_DIALECT_ANALYSIS_CONTRACTION_H
#define DIECAST_DIALECT_ANALYSIS_CONTRACTION_H

#include "mlir/Dialect/Linalg/IR/Linalg.h"

namespace diecast {

/// Whether `op` sums products of two floating-point tensors: a matmul of any
/// kind, or a convolution, named or generic.
bool isContraction(mlir::Operation *op);

/// If `op` adds one product to its one destination at each step, the
/// multiplication, whose first two operands are the factors. Unlike a
/// contraction, it may compute those from any number of inputs.
mlir::Operation *findSummedProduct(mlir::linalg::LinalgOp op);

/// The ops that the tensors in `values` come from, back to the nearest
/// contractions.
llvm::SetVector<mlir::Operation *> findSources(mlir::ValueRange values);

/// The scalar that `op` fills its destination with, if it is a fill, named or
/// generic.
mlir::Value getFillValue(mlir::linalg::LinalgOp op);

/// The scalar or the constant that `value` has in each element, through any
/// reshapes and copies. If there is none, `value` before those.
mlir::Value skipFill(mlir::Value value);

/// Whether `value` is all zeros, or has no defined values.
bool isZeroOrUndefined(mlir::Value value);

/// Whether the sums of `op` start from such a value.
bool startsFromZero(mlir::linalg::LinalgOp op);

/// Makes a contraction multiply `lhs` and `rhs`, and sum from zero in fp32. The
/// caller must mend the users of its result.
void setContractionOperands(mlir::linalg::LinalgOp op, mlir::Value lhs,
                            mlir::Value rhs);

/// `value` before the `arith.extf` that gives it, if one does.
mlir::Value skipWidening(mlir::Value value);

/// If `sum` feeds an elementwise addition that keeps its shape, the other
/// addend. The addition may widen its addends and convert its result.
mlir::OpOperand *getOtherAddend(mlir::OpOperand &sum);

/// The ops between a contraction and its finished result. Front ends spell one
/// Linear as a contraction, then reshapes, a bias and a narrowing of the
/// accumulator in any order.
struct Tail {
  llvm::SmallVector<mlir::Operation *> ops;
  /// An operand of one of `ops`.
  mlir::OpOperand *bias = nullptr;
  mlir::Value result;
};

/// `isBias` tells whether a value may be a bias.
Tail findTail(mlir::linalg::LinalgOp contraction,
              llvm::function_ref<bool(mlir::Value)> isBias);

} // namespace diecast

#endif // DIECAST_DIALECT_ANALYSIS_CONTRACTION_H
