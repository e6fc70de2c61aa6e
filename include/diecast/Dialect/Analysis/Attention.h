// Finds attention by its structure.

#ifndef DIECAST_DIALECT_ANALYSIS_ATTENTION_H
#define DIECAST_DIALECT_ANALYSIS_ATTENTION_H

#include "diecast/Dialect/Analysis/Gradients.h"

namespace diecast {

/// A softmax between two contractions of activations.
struct Attention {
  /// QK^T and PV, of every head.
  llvm::SmallVector<mlir::Operation *> contractions;
  /// Those of them that are QK^T.
  llvm::SmallVector<mlir::Operation *> scores;
  /// The weights that make q, k and v, and the one that takes the result.
  llvm::SmallVector<UseOp> projections;
};

/// Those of the forward pass. Needs the IR of `diecast-import`.
llvm::SmallVector<Attention> findAttentions(mlir::func::FuncOp entry,
                                            const Phases &phases);

} // namespace diecast

#endif // DIECAST_DIALECT_ANALYSIS_ATTENTION_H
