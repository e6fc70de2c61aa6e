// The rewrites of diecast-fuse, one for each kind of use.

#ifndef DIECAST_LIB_DIALECT_TRANSFORMS_FUSE_FUSIONS_H
#define DIECAST_LIB_DIALECT_TRANSFORMS_FUSE_FUSIONS_H

#include "diecast/Dialect/IR/Dialect.h"

namespace diecast {

/// The op that now reads the stored parameter, or else why there is none.
struct Fusion {
  mlir::Operation *fused = nullptr;
  llvm::StringRef obstacle;
};

/// Both take the operand that `cast` reaches through its views, and leave the
/// ops that they replace unused.
Fusion fuseGemm(CastOp cast, mlir::OpOperand &weight);
Fusion fuseLookup(CastOp cast, mlir::OpOperand &table);

} // namespace diecast

#endif // DIECAST_LIB_DIALECT_TRANSFORMS_FUSE_FUSIONS_H
