// Launches a GEMM, with the kernel and the grid that its row count picks.

#ifndef DIECAST_CONVERSION_TOGPU_GEMM_LAUNCH_H
#define DIECAST_CONVERSION_TOGPU_GEMM_LAUNCH_H

#include "ToGPU/Emit/StepBuilder.h"
#include "ToGPU/Gemm/Gemm.h"

namespace diecast::emit {

/// What a launch reads and writes, in the order of its kernels' arguments.
struct GemmOperands {
  Values inputs;
  Values inits;
  /// One for each product, or none.
  Values parameters;
  /// The width of the first product.
  Int n;
  /// How many of the input's first axes are the batch.
  int64_t batchRank = 0;
};

/// Gives a result for each of the `inits`. GEMMs with equal `key`s share their
/// kernels.
mlir::ValueRange launchGemm(StepBuilder &e, const Gemm &gemm,
                            const GemmOperands &operands,
                            const std::string &key);

} // namespace diecast::emit

#endif // DIECAST_CONVERSION_TOGPU_GEMM_LAUNCH_H
