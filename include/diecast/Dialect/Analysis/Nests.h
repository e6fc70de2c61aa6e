// The loop nests of a kernel, and how threads can share them.

#ifndef DIECAST_DIALECT_ANALYSIS_NESTS_H
#define DIECAST_DIALECT_ANALYSIS_NESTS_H

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"

namespace diecast {

struct Nest {
  mlir::linalg::LinalgOp root;
  /// The fills and copies that give the root's results their first values.
  llvm::SmallVector<mlir::linalg::LinalgOp> starts = {};
};

struct Nests {
  /// In order.
  llvm::SmallVector<Nest> all;
  /// 0 if no nest reads what another writes. Otherwise, that many leading loops
  /// of every nest count the same rows, and no row reads another's results.
  unsigned rowLoops = 0;
};

/// Empty unless the kernel, on tensors or on buffers, is such nests alone.
std::optional<Nests> findNests(mlir::func::FuncOp kernel);

} // namespace diecast

#endif // DIECAST_DIALECT_ANALYSIS_NESTS_H
