// The window that a fused GEMM reads, in the terms of the kernels.

#ifndef DIECAST_DIALECT_IR_GEMMWINDOW_H
#define DIECAST_DIALECT_IR_GEMMWINDOW_H

#include "diecast/Dialect/IR/Dialect.h"
#include "diecast/Numerics/MatrixScales.h"

namespace diecast {

WeightWindow getWindow(FusedGemmOp op);

/// The matrix that this window is on. `op` must be valid.
WeightMatrix getWeightMatrix(FusedGemmOp op);

} // namespace diecast

#endif // DIECAST_DIALECT_IR_GEMMWINDOW_H
