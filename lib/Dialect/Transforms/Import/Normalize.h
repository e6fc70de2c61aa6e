// Gives each thing that front ends spell in many ways one spelling.

#ifndef DIECAST_LIB_DIALECT_TRANSFORMS_IMPORT_NORMALIZE_H
#define DIECAST_LIB_DIALECT_TRANSFORMS_IMPORT_NORMALIZE_H

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace diecast {

/// Replaces each op that has ContractionOpInterface by the linalg that it
/// builds. Fails with an error if that is not the same result of a contraction.
mlir::LogicalResult expandHostContractions(mlir::func::FuncOp entry);

/// Afterwards every contraction sums from zero in fp32, and what it started
/// from, its bias, its casts and what computes its factors are ops of their
/// own. Elementwise ops are generics, and a destination whose values are
/// ignored is a `tensor.empty`.
void normalize(mlir::func::FuncOp entry);

} // namespace diecast

#endif // DIECAST_LIB_DIALECT_TRANSFORMS_IMPORT_NORMALIZE_H
