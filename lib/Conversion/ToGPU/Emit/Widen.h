// Converts weights to the compute dtype in registers, two at a time.

#ifndef DIECAST_CONVERSION_TOGPU_EMIT_WIDEN_H
#define DIECAST_CONVERSION_TOGPU_EMIT_WIDEN_H

#include "ToGPU/Emit/TargetInfo.h"
#include "diecast/Numerics/Format.h"

namespace diecast::emit {

/// Whether the kernels can read a parameter in `format`. The lowering refuses
/// any other, so nothing below meets a dtype that it lacks.
bool canWiden(Format format);

/// Bytes `first` and `second` of a word of fp8 codes, exactly, as a word of two
/// bf16 or fp16 values.
Int widenFp8Pair(Emitter &e, Int word, int first, int second, DType from,
                 DType to);

/// The fp32 value of a scale, given the bits that a shard holds in a word.
mlir::Value widenScale(Emitter &e, mlir::Value bits, Format format);

/// value * scale in fp32. A finite value stays finite.
mlir::Value applyScale(Emitter &e, mlir::Value value, mlir::Value scale);

/// A word of two bf16 or fp16 values as two fp32 values.
Values widenPair(Emitter &e, Int word, DType from);

/// Two fp32 values, rounded to a word of two bf16 or fp16 values.
Int roundPair(Emitter &e, llvm::ArrayRef<mlir::Value> values, DType to);

} // namespace diecast::emit

#endif // DIECAST_CONVERSION_TOGPU_EMIT_WIDEN_H
