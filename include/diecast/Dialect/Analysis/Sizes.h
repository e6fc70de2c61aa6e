// Which integer arithmetic the runtime does itself, before a run.

#ifndef DIECAST_DIALECT_ANALYSIS_SIZES_H
#define DIECAST_DIALECT_ANALYSIS_SIZES_H

#include "diecast/Artifact/Schedule.h"
#include "mlir/IR/Operation.h"

namespace diecast {

/// The schedule's op for a two-operand `arith` op or a select, if it has one.
std::optional<schedule::Size::Op> getSizeOp(mlir::Operation *op);

/// Whether `op` changes only the type of a size.
bool isSizeCast(mlir::Operation *op);

/// Knows which values depend on nothing but the dimensions of tensors.
class SizeAnalysis {
public:
  /// Visits the ops of `block`, but not their regions.
  explicit SizeAnalysis(mlir::Block &block);

  bool isSize(mlir::Value value) const { return sizes.contains(value); }

private:
  llvm::DenseSet<mlir::Value> sizes;
};

} // namespace diecast

#endif // DIECAST_DIALECT_ANALYSIS_SIZES_H
