// Keeps values in fp32 where a policy makes them wider than the graph.

#ifndef DIECAST_LIB_DIALECT_TRANSFORMS_CAST_WIDEVALUES_H
#define DIECAST_LIB_DIALECT_TRANSFORMS_CAST_WIDEVALUES_H

#include "mlir/Dialect/Linalg/IR/Linalg.h"

namespace diecast {

/// How far a wide value stays wide.
enum class Reach : uint8_t {
  /// In the op that consumes it: a parameter whose compute dtype is wide.
  Consumer,
  /// In the ops that `math` selects.
  Math,
  /// Up to the next contraction or explicit cast: attention's scores.
  Inside,
  /// That far, and into the function's results, as PyTorch would promote.
  Onward,
};

/// A wide value enters the IR through a rounding to the graph's dtype, so that
/// the IR is always valid. Visiting the ops in order then moves that rounding
/// past each op that the value should reach.
class WideValues {
public:
  /// Returns `value` in the graph's dtype, `element`, and remembers it if that
  /// is narrower.
  mlir::Value toGraph(mlir::OpBuilder &builder, mlir::Value value,
                      mlir::Type element, Reach reach);

  /// Has an fp32 value of the graph widen the narrow ops that it reaches.
  void promote(mlir::Value value, Reach reach) { wide[value] = {value, reach}; }

  /// What a contraction reads in place of `value`.
  mlir::Value getContractionOperand(mlir::Value value) const;

  /// Widens `op` if a wide value reaches it, or it is `inMath`. It may be
  /// replaced. Must not be a contraction that a policy governs.
  void visit(mlir::Operation *op, bool inMath);

private:
  struct Wide {
    mlir::Value value;
    Reach reach = Reach::Consumer;
  };

  const Wide *find(mlir::Value value, bool inMath) const;
  mlir::Value widen(mlir::OpBuilder &builder, mlir::Value value,
                    bool inMath) const;
  void retype(mlir::OpBuilder &builder, mlir::Value value, mlir::Type narrow,
              std::optional<Reach> reach);
  void widenRearrangement(mlir::Operation *op, Reach reach);
  void widenScalar(mlir::Operation *op, bool inMath,
                   std::optional<Reach> reach);
  void widenGeneric(mlir::linalg::GenericOp op, bool inMath,
                    std::optional<Reach> reach);

  /// By the rounded value that stands for each in the IR.
  llvm::DenseMap<mlir::Value, Wide> wide;
};

} // namespace diecast

#endif // DIECAST_LIB_DIALECT_TRANSFORMS_CAST_WIDEVALUES_H
