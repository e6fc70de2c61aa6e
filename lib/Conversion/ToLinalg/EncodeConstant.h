// Encodes a weight that is a constant, when it is compiled.

#ifndef DIECAST_CONVERSION_TOLINALG_ENCODECONSTANT_H
#define DIECAST_CONVERSION_TOLINALG_ENCODECONSTANT_H

#include "diecast/Dialect/IR/Dialect.h"

namespace diecast {

/// Constants of `types`, one for each plane of the parameter's storage format.
/// Throws Error if the policy forbids a clipping.
llvm::SmallVector<mlir::Value> encodeConstant(mlir::OpBuilder &builder,
                                              ParamOp parameter,
                                              mlir::ElementsAttr value,
                                              mlir::TypeRange types);

} // namespace diecast

#endif // DIECAST_CONVERSION_TOLINALG_ENCODECONSTANT_H
