// Tensors that a run updates in place: each is an argument and a result.

#ifndef DIECAST_DIALECT_TRANSFORMS_STATES_H
#define DIECAST_DIALECT_TRANSFORMS_STATES_H

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace diecast {

/// Null unless the result is a state.
mlir::StringAttr getStateName(mlir::func::FuncOp entry, unsigned result);

/// Fails with an error unless each state is one argument and one result, of one
/// type.
mlir::LogicalResult checkStates(mlir::func::FuncOp entry);

} // namespace diecast

#endif // DIECAST_DIALECT_TRANSFORMS_STATES_H
