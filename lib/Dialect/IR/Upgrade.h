// Brings IR that an earlier release wrote to today's form.

#ifndef DIECAST_LIB_DIALECT_IR_UPGRADE_H
#define DIECAST_LIB_DIALECT_IR_UPGRADE_H

#include "mlir/IR/Operation.h"

namespace diecast {

/// For what was read from bytecode of version 1 or 2, before it is verified.
void upgradeToVersion3(mlir::Operation *root);

/// Fails with an error if `name` is an attribute in which those versions kept a
/// decision. Text has no version, so nothing has upgraded it.
mlir::LogicalResult refuseRetired(mlir::Operation *op, llvm::StringRef name);

} // namespace diecast

#endif // DIECAST_LIB_DIALECT_IR_UPGRADE_H
