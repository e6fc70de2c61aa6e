// Simplifies how the trips of an unrolled loop read and write stacks.

#ifndef DIECAST_LIB_DIALECT_TRANSFORMS_IMPORT_STACKSLICES_H
#define DIECAST_LIB_DIALECT_TRANSFORMS_IMPORT_STACKSLICES_H

#include "Import/KnownIntegers.h"

namespace diecast {

/// If `op` extracts or inserts a slice, makes its known offsets static. A slice
/// that does not fit stays as it is, and fails when it runs.
void makeSliceStatic(mlir::Operation *op, KnownIntegers &known);

/// If `stack` is the last of insertions that write each of its layers, returns
/// a concatenation of those, since each insertion would copy the whole stack.
/// Otherwise returns `stack`.
mlir::Value joinInsertedLayers(mlir::Value stack);

} // namespace diecast

#endif // DIECAST_LIB_DIALECT_TRANSFORMS_IMPORT_STACKSLICES_H
