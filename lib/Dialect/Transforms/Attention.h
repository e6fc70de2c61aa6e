// Finds attention by its structure.

#ifndef DIECAST_DIALECT_TRANSFORMS_ATTENTION_H
#define DIECAST_DIALECT_TRANSFORMS_ATTENTION_H

#include "diecast/Dialect/IR/Dialect.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace diecast {

/// A softmax between two contractions of activations.
struct Attention {
  /// QK^T and PV, of every head.
  llvm::SmallVector<mlir::Operation *> contractions;
  /// The weights that make q, k and v, and the one that takes the result.
  llvm::SmallVector<UseOp> projections;
};

/// Needs the IR of `diecast-import`.
llvm::SmallVector<Attention> findAttentions(mlir::func::FuncOp entry);

} // namespace diecast

#endif // DIECAST_DIALECT_TRANSFORMS_ATTENTION_H
