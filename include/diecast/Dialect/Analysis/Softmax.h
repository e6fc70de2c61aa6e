// Recognises the ops between attention's two products.

#ifndef DIECAST_DIALECT_ANALYSIS_SOFTMAX_H
#define DIECAST_DIALECT_ANALYSIS_SOFTMAX_H

#include "mlir/Dialect/Linalg/IR/Linalg.h"

namespace diecast {

/// softmax(scale * scores + mask) in fp32, along the last axis. The fields mean
/// what they do in `diecast.attention`.
struct MaskedSoftmax {
  /// The product that gives the scores.
  mlir::linalg::LinalgOp product;
  /// What the scores are rounded to. The probabilities are rounded to it too,
  /// and otherwise only to their own dtype.
  mlir::Type rounding;
  float scale = 1;
  /// Its loops are the axes of the scores.
  mlir::OpOperand *mask = nullptr;
  bool causal = false;
  bool safe = false;
};

/// Fails unless `probabilities` is one, and nothing else reads its steps.
std::optional<MaskedSoftmax> matchSoftmax(mlir::Value probabilities);

} // namespace diecast

#endif // DIECAST_DIALECT_ANALYSIS_SOFTMAX_H
