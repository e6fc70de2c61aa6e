// Parameters that have an fp8 type in a front end's IR.

#ifndef DIECAST_DIALECT_TRANSFORMS_IMPORT_FP8PARAMETERS_H
#define DIECAST_DIALECT_TRANSFORMS_IMPORT_FP8PARAMETERS_H

#include "diecast/Numerics/Format.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace diecast {

/// The dtype of a tensor's elements, if it is an fp8 one that Diecast stores.
std::optional<DType> getFp8Type(mlir::Type type);

/// Makes each fp8 argument and constant a parameter of the type that the
/// function widens it to, whose storage is fixed. An argument without a name is
/// called `arg` and its position.
void widenFp8Parameters(mlir::func::FuncOp entry);

/// The fp8 format of such a parameter, which no rule or checkpoint changes.
std::optional<Format> getTypedFormat(mlir::func::FuncOp entry,
                                     unsigned argument);

} // namespace diecast

#endif // DIECAST_DIALECT_TRANSFORMS_IMPORT_FP8PARAMETERS_H
