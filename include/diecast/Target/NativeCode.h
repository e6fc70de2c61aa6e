// Builds kernels in the LLVM dialect into a shared object for this host.

#ifndef DIECAST_TARGET_NATIVECODE_H
#define DIECAST_TARGET_NATIVECODE_H

#include "diecast/Artifact/Artifact.h"
#include "mlir/IR/BuiltinOps.h"

namespace diecast {

/// Sets the artifact's library, and the architecture and features that it
/// needs.
mlir::LogicalResult buildNativeCode(mlir::ModuleOp kernels, Artifact &artifact);

} // namespace diecast

#endif // DIECAST_TARGET_NATIVECODE_H
