// Saves the weights that came as constants.

#ifndef DIECAST_TARGET_PACKCONSTANTS_H
#define DIECAST_TARGET_PACKCONSTANTS_H

#include "mlir/IR/BuiltinOps.h"

namespace diecast {

/// The parameters of an imported model that were constants, as a safetensors
/// file. Empty if there are none.
mlir::FailureOr<std::string> packConstants(mlir::ModuleOp module);

} // namespace diecast

#endif // DIECAST_TARGET_PACKCONSTANTS_H
