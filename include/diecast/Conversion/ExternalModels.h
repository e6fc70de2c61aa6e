// Upstream's interfaces for Diecast's ops, which let a host take over early.

#ifndef DIECAST_CONVERSION_EXTERNALMODELS_H
#define DIECAST_CONVERSION_EXTERNALMODELS_H

#include "mlir/IR/DialectRegistry.h"

namespace diecast {

/// `BufferizableOpInterface`, for the ops that `diecast-fuse` leaves in a
/// forward pass.
void registerBufferizationModels(mlir::DialectRegistry &registry);

/// `linalg::AggregatedOpInterface`, for `diecast.fused_gemm`.
void registerDecomposition(mlir::DialectRegistry &registry);

inline void registerExternalModels(mlir::DialectRegistry &registry) {
  registerBufferizationModels(registry);
  registerDecomposition(registry);
}

} // namespace diecast

#endif // DIECAST_CONVERSION_EXTERNALMODELS_H
