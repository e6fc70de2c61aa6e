// Rewrites each op that multiplies matrices as the launch of a GEMM.

#ifndef DIECAST_CONVERSION_TOGPU_GEMM_LOWERING_H
#define DIECAST_CONVERSION_TOGPU_GEMM_LOWERING_H

#include "ToGPU/Gemm/Launch.h"

namespace diecast::emit {

/// Each method inserts where the builder is, and erases the op. A product that
/// stands alone takes its epilogue too, if it has one.
class GemmLowering {
public:
  GemmLowering(StepBuilder &e, mlir::Operation *module)
      : e(e), symbols(module) {}

  mlir::LogicalResult lower(MergedGemmOp op);
  mlir::LogicalResult lower(FusedGemmOp op);
  mlir::LogicalResult lower(MatmulOp op);

private:
  /// One launch, while its products are being listed.
  struct Step;

  mlir::Value sortRows(FusedGemmOp op);
  void lowerAlone(mlir::Operation *op, Step &step);
  mlir::ValueRange launch(Step &step);

  StepBuilder &e;
  mlir::SymbolTable symbols;
  /// The rows that are sorted already, by the experts' numbers and the size of
  /// their stack.
  llvm::DenseMap<std::pair<mlir::Value, int64_t>, mlir::Value> routes;
};

} // namespace diecast::emit

#endif // DIECAST_CONVERSION_TOGPU_GEMM_LOWERING_H
