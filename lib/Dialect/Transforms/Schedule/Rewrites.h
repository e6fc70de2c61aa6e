// The rewrites of passes that other passes run again.

#ifndef DIECAST_LIB_DIALECT_TRANSFORMS_SCHEDULE_REWRITES_H
#define DIECAST_LIB_DIALECT_TRANSFORMS_SCHEDULE_REWRITES_H

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/PatternMatch.h"

namespace diecast {

/// What `diecast-simplify` does, with `patterns` among its own.
void simplify(mlir::func::FuncOp entry, mlir::RewritePatternSet patterns);

/// What `diecast-fuse-elementwise` does.
void fuseElementwise(mlir::func::FuncOp entry);

/// What `diecast-remove-copies` does.
void removeCopies(mlir::func::FuncOp entry);

} // namespace diecast

#endif // DIECAST_LIB_DIALECT_TRANSFORMS_SCHEDULE_REWRITES_H
