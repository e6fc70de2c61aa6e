// Asserts what ops assume about sizes and indices.

#ifndef DIECAST_LIB_DIALECT_TRANSFORMS_SCHEDULE_GUARDS_H
#define DIECAST_LIB_DIALECT_TRANSFORMS_SCHEDULE_GUARDS_H

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace diecast {

/// Asserts what each op assumes about sizes and indices, so that no input can
/// make generated code read out of bounds or divide by zero.
void insertGuards(mlir::func::FuncOp entry);

} // namespace diecast

#endif // DIECAST_LIB_DIALECT_TRANSFORMS_SCHEDULE_GUARDS_H
