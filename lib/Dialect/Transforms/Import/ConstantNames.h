// Gives constants the names that a checkpoint has for their values.

#ifndef DIECAST_LIB_DIALECT_TRANSFORMS_IMPORT_CONSTANTNAMES_H
#define DIECAST_LIB_DIALECT_TRANSFORMS_IMPORT_CONSTANTNAMES_H

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace diecast {

/// Makes each constant of the normalised `entries` whose values `weights` holds
/// a parameter of that name and shape, and warns of weights that it cannot
/// name. Fails with an error if the checkpoint cannot be read.
mlir::LogicalResult nameConstants(llvm::ArrayRef<mlir::func::FuncOp> entries,
                                  const std::string &weights);

} // namespace diecast

#endif // DIECAST_LIB_DIALECT_TRANSFORMS_IMPORT_CONSTANTNAMES_H
