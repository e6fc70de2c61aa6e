// Follows the axes of a tensor through transposes and reshapes.

#ifndef DIECAST_DIALECT_ANALYSIS_AXISPARTS_H
#define DIECAST_DIALECT_ANALYSIS_AXISPARTS_H

#include "mlir/Dialect/Linalg/IR/Linalg.h"

namespace diecast {

/// For each axis of a tensor, or each loop of an op, a letter for each part of
/// it, the outermost first. An axis of size 1 has none. If a [2, 1, 3, 4]
/// tensor is {"A", "", "B", "C"}, its collapse to [6, 4] is {"AB", "C"}.
using PartLayout = llvm::SmallVector<std::string>;

class AxisParts {
public:
  /// A new part, unless the size is 1.
  std::string add(int64_t size);
  /// The product of their sizes, which may be dynamic.
  int64_t getSize(llvm::StringRef parts) const;

  /// The layout of the loops of the op, of which `operand` has `layout`. Those
  /// that do not index it are given to `name`, unless they have one trip.
  /// Without that, they are a failure.
  static std::optional<PartLayout>
  findLoops(mlir::OpOperand &operand, const PartLayout &layout,
            llvm::function_ref<std::string(int64_t)> name = nullptr);
  /// The layout of a tensor that `map` indexes by such loops. Fails unless that
  /// reads all of it.
  static std::optional<PartLayout> select(const PartLayout &loops,
                                          mlir::AffineMap map,
                                          llvm::ArrayRef<int64_t> shape);
  static std::optional<PartLayout> select(const PartLayout &loops,
                                          mlir::OpOperand &operand);

  /// The layout of a view's result, from that of its source. Fails unless it is
  /// a transpose, a rounding, or a reshape that cuts no part.
  std::optional<PartLayout> passForward(mlir::Operation *view,
                                        const PartLayout &layout) const;
  /// The reverse, for a reshape.
  std::optional<PartLayout> passBack(mlir::Operation *reshape,
                                     const PartLayout &layout) const;

  /// Reshapes and transposes `value` to a layout of the same parts.
  mlir::Value rearrange(mlir::OpBuilder &builder, mlir::Value value,
                        const PartLayout &from, const PartLayout &to) const;

private:
  std::optional<PartLayout> reshape(mlir::Operation *op, const PartLayout &from,
                                    mlir::Value to) const;
  bool split(llvm::StringRef parts, llvm::ArrayRef<int64_t> shape,
             PartLayout &layout) const;
  mlir::Value regroup(mlir::OpBuilder &builder, mlir::Value value,
                      const PartLayout &from, const PartLayout &to) const;

  llvm::SmallVector<int64_t> sizes;
};

} // namespace diecast

#endif // DIECAST_DIALECT_ANALYSIS_AXISPARTS_H
