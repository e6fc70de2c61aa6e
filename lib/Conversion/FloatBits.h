// Float conversions as integer arithmetic, where upstream's are missing or
// inexact.

#ifndef DIECAST_CONVERSION_FLOATBITS_H
#define DIECAST_CONVERSION_FLOATBITS_H

#include "diecast/Numerics/DType.h"
#include "mlir/IR/Builders.h"

namespace diecast {

/// The type that lowered code gives the entries of a plane. Those of a byte are
/// `i8`, since upstream cannot convert fp8 on every target.
mlir::Type getEntryType(mlir::MLIRContext *context, DType type);

/// The exact fp32 value of such an entry, be it a code or a scale. Both throw
/// Error for a dtype that they lack.
mlir::Value expandDecode(mlir::ImplicitLocOpBuilder &builder, mlir::Value entry,
                         DType type);

/// How an fp32 becomes a bf16. On CPUs, upstream's conversion flushes
/// subnormals or calls a library. GPUs have an exact instruction.
enum class BF16Rounding : uint8_t { Integers, Instruction };

/// A scalar f64, f32, bf16 or f16 rounded once, to nearest even, to another of
/// those types.
mlir::Value expandRound(mlir::ImplicitLocOpBuilder &builder, mlir::Value value,
                        mlir::Type type,
                        BF16Rounding rounding = BF16Rounding::Integers);

/// Expands each `diecast.round` of a scalar.
void expandRoundOps(mlir::Operation *root,
                    BF16Rounding rounding = BF16Rounding::Integers);

} // namespace diecast

#endif // DIECAST_CONVERSION_FLOATBITS_H
