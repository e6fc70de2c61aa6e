// A stored parameter's planes as upstream's tensors, and how linalg decodes
// them.

#ifndef DIECAST_CONVERSION_TOLINALG_PLANES_H
#define DIECAST_CONVERSION_TOLINALG_PLANES_H

#include "diecast/Dialect/IR/Dialect.h"

namespace diecast {

mlir::RankedTensorType getPlaneType(mlir::MLIRContext *context,
                                    const Encoding &encoding, size_t plane);

/// An element of a tensor or a memref.
mlir::Value readElement(mlir::ImplicitLocOpBuilder &b, mlir::Value source,
                        mlir::ValueRange indices);

using ElementBody = llvm::function_ref<mlir::Value(mlir::ImplicitLocOpBuilder &,
                                                   mlir::ValueRange elements)>;

/// Fills `destination`, a tensor or a memref, by a generic. Each of `inputs` is
/// read through its one of `maps`. Returns null for a memref.
mlir::Value fillElements(mlir::ImplicitLocOpBuilder &b, mlir::Value destination,
                         mlir::ValueRange inputs,
                         llvm::ArrayRef<mlir::AffineMap> maps,
                         ElementBody body);

/// The position that the enclosing generic is at, on its first `rank` loops.
llvm::SmallVector<mlir::Value> getPosition(mlir::ImplicitLocOpBuilder &b,
                                           int64_t rank);

/// Limits an fp32 `value` to what `type` holds, unless `origin` was not finite.
mlir::Value saturate(mlir::ImplicitLocOpBuilder &b, mlir::Value value,
                     mlir::Value origin, DType type);

/// Where in the scales that of the element at `position` is.
llvm::SmallVector<mlir::Value> findScale(mlir::ImplicitLocOpBuilder &b,
                                         const Encoding &encoding,
                                         mlir::ValueRange position);

/// The fp32 value of a code, with its scale if the format has one.
mlir::Value decodeElement(mlir::ImplicitLocOpBuilder &b, Format format,
                          mlir::Value code, mlir::Value scale);

/// Fills `destination` with what `finish` makes of each fp32 value of a whole
/// parameter, as `fillElements` does.
mlir::Value decodePlanes(
    mlir::ImplicitLocOpBuilder &b, const Encoding &encoding,
    mlir::ValueRange planes, mlir::Value destination,
    llvm::function_ref<mlir::Value(mlir::ImplicitLocOpBuilder &, mlir::Value)>
        finish);

} // namespace diecast

#endif // DIECAST_CONVERSION_TOLINALG_PLANES_H
