// Gives the weights in a loop the uses that they would have without it.

#ifndef DIECAST_LIB_DIALECT_TRANSFORMS_IMPORT_LOOPS_H
#define DIECAST_LIB_DIALECT_TRANSFORMS_IMPORT_LOOPS_H

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace diecast {

/// Unrolls the loops that multiply by a parameter or a constant, or that read
/// one as a stack of layers, where their trips are known. Afterwards no loop
/// carries a weight that it does not change. Other loops are a host's, and
/// stay.
void unrollLayers(mlir::func::FuncOp entry);

} // namespace diecast

#endif // DIECAST_LIB_DIALECT_TRANSFORMS_IMPORT_LOOPS_H
