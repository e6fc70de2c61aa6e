// The passes that take a model from linalg to a schedule of dispatches.

#ifndef DIECAST_DIALECT_TRANSFORMS_PASSES_H
#define DIECAST_DIALECT_TRANSFORMS_PASSES_H

#include "diecast/Dialect/IR/Dialect.h"
#include "mlir/Dialect/Affine/IR/AffineOps.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Pass/Pass.h"

namespace diecast {

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "diecast/Dialect/Transforms/Passes.h.inc"

struct SchedulePassOptions {
  /// Rounds a fused GEMM's input where it is produced, as GPUs need.
  bool roundInputs = false;
  /// Forms transposed products, and attention of any depth, which only a CPU
  /// has.
  bool cpuSteps = false;
};

/// Adds the passes from `diecast-insert-guards` to `diecast-outline`.
void buildSchedulePipeline(mlir::OpPassManager &passes,
                           SchedulePassOptions options = {});

/// Adds those that follow the pass `stage`, or all if it is empty.
void resumeSchedulePipeline(mlir::OpPassManager &passes, llvm::StringRef stage,
                            SchedulePassOptions options);

/// The same passes as one, so that the IR is verified only after the last. On a
/// large model, verifying it takes longer than most of them do.
std::unique_ptr<mlir::Pass>
createSchedulePass(SchedulePassOptions options = {});

/// Gives that pipeline the name `diecast-schedule`.
void registerSchedulePipeline();

} // namespace diecast

#endif // DIECAST_DIALECT_TRANSFORMS_PASSES_H
