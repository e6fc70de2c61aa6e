// Reads a manifest from IR to which a policy has been applied.

#ifndef DIECAST_TARGET_MANIFEST_H
#define DIECAST_TARGET_MANIFEST_H

#include "diecast/Artifact/Manifest.h"
#include "mlir/IR/BuiltinOps.h"

namespace diecast {

/// Lists every parameter and buffer of all entries, used or not, after
/// buildDecisionPipeline. Whatever saves or sends weights takes their formats
/// from here. Fails with a diagnostic.
mlir::FailureOr<Manifest> buildManifest(mlir::ModuleOp module,
                                        Manifest::Role role);

} // namespace diecast

#endif // DIECAST_TARGET_MANIFEST_H
