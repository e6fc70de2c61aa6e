// Finds the axes of a parameter that count its output features.

#ifndef DIECAST_LIB_DIALECT_TRANSFORMS_IMPORT_CHANNELS_H
#define DIECAST_LIB_DIALECT_TRANSFORMS_IMPORT_CHANNELS_H

#include "mlir/IR/Value.h"

namespace diecast {

/// The axes of a parameter that a contraction does not sum over.
std::optional<llvm::SmallVector<int64_t>> findChannels(mlir::OpOperand &weight);

/// The axis of a parameter whose rows a lookup reads.
std::optional<llvm::SmallVector<int64_t>> findRowAxis(mlir::Value table);

} // namespace diecast

#endif // DIECAST_LIB_DIALECT_TRANSFORMS_IMPORT_CHANNELS_H
