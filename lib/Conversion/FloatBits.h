// Float conversions as integer arithmetic, where upstream's are missing or
// inexact.

#ifndef DIECAST_CONVERSION_FLOATBITS_H
#define DIECAST_CONVERSION_FLOATBITS_H

#include "diecast/Numerics/DType.h"
#include "mlir/IR/Builders.h"

namespace diecast {

/// The exact fp32 value of an fp8 code, given as an `i8`.
mlir::Value expandFp8Decode(mlir::ImplicitLocOpBuilder &builder,
                            mlir::Value code, DType type);

/// A scalar f64, f32, bf16 or f16 rounded once, to nearest even, to another of
/// those types. Upstream's bf16 conversion flushes subnormals on processors
/// that have an instruction for it, and calls a library on the others.
mlir::Value expandRound(mlir::ImplicitLocOpBuilder &builder, mlir::Value value,
                        mlir::Type type);

/// Expands each `diecast.round` of a scalar.
void expandRoundOps(mlir::Operation *root);

} // namespace diecast

#endif // DIECAST_CONVERSION_FLOATBITS_H
