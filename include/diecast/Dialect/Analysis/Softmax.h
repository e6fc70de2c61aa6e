// Recognises the ops between attention's two products.

#ifndef DIECAST_DIALECT_ANALYSIS_SOFTMAX_H
#define DIECAST_DIALECT_ANALYSIS_SOFTMAX_H

#include "diecast/Dialect/Analysis/AxisParts.h"

namespace diecast {

/// softmax(scale * scores + mask) in fp32, along the keys. The fields mean
/// what they do in `diecast.attention`.
struct MaskedSoftmax {
  struct Mask {
    /// A scalar in the body of `op`, whose loops have the layout `loops`.
    mlir::Value element;
    mlir::linalg::LinalgOp op;
    PartLayout loops;
    /// Whether a boolean mask gives hidden keys a very low score, as Flax's
    /// does, and not minus infinity.
    bool isFinite = false;
  };

  /// The product that gives the scores.
  mlir::linalg::LinalgOp product;
  /// The layouts of its result and of the probabilities, and the parts of them
  /// that count the keys.
  AxisParts parts;
  PartLayout scores, probabilities;
  std::string keys;
  /// What the scores are rounded to. The probabilities are rounded to it too,
  /// and otherwise only to their own dtype.
  mlir::Type rounding;
  float scale = 1;
  std::optional<Mask> mask;
  /// If it is causal, the parts that count the queries.
  std::optional<std::string> causal;
  bool safe = false;
};

/// Fails unless this operand of a contraction is one, along the axes that the
/// contraction sums over, and nothing else reads its steps.
std::optional<MaskedSoftmax> matchSoftmax(mlir::OpOperand &probabilities);

} // namespace diecast

#endif // DIECAST_DIALECT_ANALYSIS_SOFTMAX_H
