// Encodes a weight that is a constant, when it is compiled.

#ifndef DIECAST_CONVERSION_TOLINALG_ENCODECONSTANT_H
#define DIECAST_CONVERSION_TOLINALG_ENCODECONSTANT_H

#include "diecast/Dialect/IR/Dialect.h"

namespace diecast {

/// Constants of `types`: the data in the parameter's storage format, and then
/// its scales if it has any. Fails with an error if the policy forbids a
/// clipping.
mlir::FailureOr<llvm::SmallVector<mlir::Value>>
encodeConstant(mlir::OpBuilder &builder, ParamOp parameter,
               mlir::ElementsAttr value, mlir::TypeRange types);

} // namespace diecast

#endif // DIECAST_CONVERSION_TOLINALG_ENCODECONSTANT_H
