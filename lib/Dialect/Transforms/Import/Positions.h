// Tells the constants that encode positions from those that were trained.

#ifndef DIECAST_LIB_DIALECT_TRANSFORMS_IMPORT_POSITIONS_H
#define DIECAST_LIB_DIALECT_TRANSFORMS_IMPORT_POSITIONS_H

#include "mlir/IR/BuiltinAttributeInterfaces.h"
#include "mlir/IR/Value.h"

namespace diecast {

/// Whether all that `tensor` multiplies is positions, as with RoPE's
/// frequencies. In bf16, position 257 would become 256.
bool multipliesPositions(mlir::Value tensor);

/// Whether it does so, or else is a causal mask or a table of cosines or sines.
/// A `name`, which may be empty, can say that it was trained after all. `data`
/// has all its values, in fp32, bf16 or fp16.
bool staysExact(llvm::StringRef name, mlir::Value tensor,
                mlir::ElementsAttr data);

} // namespace diecast

#endif // DIECAST_LIB_DIALECT_TRANSFORMS_IMPORT_POSITIONS_H
