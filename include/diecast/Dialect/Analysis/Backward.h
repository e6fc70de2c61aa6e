// Pairs backward ops with the forward ones whose dtypes they take.

#ifndef DIECAST_DIALECT_ANALYSIS_BACKWARD_H
#define DIECAST_DIALECT_ANALYSIS_BACKWARD_H

#include "diecast/Dialect/Analysis/Attention.h"
#include "diecast/Dialect/Analysis/Repeats.h"

namespace diecast {

/// For y = x W: the use of W in dx = dy W', and the contraction dW = x' dy. For
/// attention: the four products that give the gradients of q, k and v.
struct Backward {
  /// The forward use for each backward use that has one.
  llvm::MapVector<UseOp, UseOp> uses;
  /// The forward use of the weight, for each contraction that gives a gradient.
  llvm::MapVector<mlir::Operation *, UseOp> weightGradients;
  /// The contractions and uses that compute a forward value again.
  Repeats repeats;
  /// The other backward contractions of each attention.
  llvm::SmallVector<llvm::SmallVector<mlir::Operation *>> attentions;
};

/// Needs the IR of `diecast-import`.
Backward pairBackward(mlir::func::FuncOp entry, const Phases &phases,
                      llvm::ArrayRef<Attention> attentions);

} // namespace diecast

#endif // DIECAST_DIALECT_ANALYSIS_BACKWARD_H
