// Moves the part of a linalg op's body that computes one value into a generic.

#ifndef DIECAST_DIALECT_ANALYSIS_ELEMENTSLICE_H
#define DIECAST_DIALECT_ANALYSIS_ELEMENTSLICE_H

#include "mlir/Dialect/Linalg/IR/Linalg.h"

namespace diecast {

/// The ops and inputs of a linalg op from which a scalar in its body comes.
class ElementSlice {
public:
  ElementSlice(mlir::linalg::LinalgOp op, mlir::Value element);

  /// Takes in another op of the body, if it reads nothing that this does not.
  bool adopt(mlir::Operation *step);

  llvm::SmallVector<mlir::OpOperand *> getInputs() const;
  bool variesAlong(unsigned loop) const;
  /// False if it reads a destination, or if its extents are ambiguous.
  bool canOutline() const;

  /// A tensor of the element's values, and the map by which the op's loops read
  /// that. An element of an input gives that input. The op is left as it is.
  std::pair<mlir::Value, mlir::AffineMap>
  outline(mlir::OpBuilder &builder) const;

private:
  /// An axis of the outlined tensor, and an operand's that has its extent.
  struct Axis {
    mlir::AffineExpr index;
    mlir::Value tensor;
    unsigned position = 0;
  };

  void add(mlir::Value value);
  void add(mlir::Operation *step);
  std::optional<llvm::SmallVector<Axis>> findAxes() const;

  mutable mlir::linalg::LinalgOp op;
  mlir::Value element;
  llvm::DenseSet<mlir::Operation *> steps;
  /// By their numbers, those that it reads. The loops are read by linalg.index.
  llvm::SmallBitVector operands, loops;
};

} // namespace diecast

#endif // DIECAST_DIALECT_ANALYSIS_ELEMENTSLICE_H
