// The window on a parameter that one of a kernel's products reads.

#ifndef DIECAST_CONVERSION_TOGPU_GEMM_WEIGHT_H
#define DIECAST_CONVERSION_TOGPU_GEMM_WEIGHT_H

#include "ToGPU/Emit/ShardTable.h"
#include "ToGPU/Gemm/Gemm.h"

namespace diecast::emit {

/// The window is [n, k] or [k, n], on the parameter or on one expert's matrix.
struct Weight {
  /// `tables` and `firstRows` have one for each product.
  Weight(Emitter &e, const Gemm &gemm, llvm::ArrayRef<ShardTable> tables,
         llvm::ArrayRef<Int> firstRows, const Choice &choice,
         std::optional<Int> expert);

  Matrix getMatrix() const;
  /// Waits for the window's rows from `first` to just before `end`.
  void await(Int first, Int end) const;
  /// The stored bits of the scale at a feature and a position of the
  /// contraction.
  mlir::Value loadScale(Int feature, Int position) const;

  Emitter &e;
  const Gemm &gemm;
  /// The product's position among the kernel's.
  Int product;
  std::optional<Int> expert;
  ShardTable shards;
  Int rows, columns;
  /// Where the window begins, and the rows of the whole matrix.
  Int firstRow, firstColumn, allRows;
};

} // namespace diecast::emit

#endif // DIECAST_CONVERSION_TOGPU_GEMM_WEIGHT_H
