// Implements Diecast's interfaces for its own ops and for upstream's.

#ifndef DIECAST_LIB_DIALECT_IR_MODELS_H
#define DIECAST_LIB_DIALECT_IR_MODELS_H

#include "mlir/IR/MLIRContext.h"

namespace diecast {

/// Also loads the dialects of those ops. Diecast's must have been added.
void attachModels(mlir::MLIRContext &context);

} // namespace diecast

#endif // DIECAST_LIB_DIALECT_IR_MODELS_H
