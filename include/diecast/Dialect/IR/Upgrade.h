// Brings IR that an earlier release wrote to today's form.

#ifndef DIECAST_DIALECT_IR_UPGRADE_H
#define DIECAST_DIALECT_IR_UPGRADE_H

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace diecast {

/// For what was read from bytecode of version 1 or 2, before it is verified.
void upgradeToVersion3(mlir::Operation *root);

/// Whether `name` is an attribute in which those versions kept a decision.
bool isRetired(llvm::StringRef name);

/// Fails with an error unless `op`, which has the retired attribute `name`, is
/// in a model without parameters. Text has no version, so nothing has upgraded
/// it. Nor has the bytecode of such a model, which may hold no op of ours.
mlir::LogicalResult verifyRetired(mlir::Operation *op, llvm::StringRef name);

/// Moves such a model's decisions into marks, if it has retired attributes.
void upgradeUnversioned(mlir::func::FuncOp entry);

} // namespace diecast

#endif // DIECAST_DIALECT_IR_UPGRADE_H
