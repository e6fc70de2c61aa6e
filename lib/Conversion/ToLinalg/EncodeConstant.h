// Encodes a weight that is a constant, when it is compiled.

#ifndef DIECAST_CONVERSION_TOLINALG_ENCODECONSTANT_H
#define DIECAST_CONVERSION_TOLINALG_ENCODECONSTANT_H

#include "diecast/Dialect/IR/Dialect.h"

namespace diecast {

/// The planes of `value` once it has been stored, and then encoded as `form`.
/// Throws Error if it overflows, and the policy does not saturate.
llvm::SmallVector<mlir::DenseElementsAttr>
encodeConstant(ParamOp parameter, mlir::ElementsAttr value,
               const Encoding &form);

} // namespace diecast

#endif // DIECAST_CONVERSION_TOLINALG_ENCODECONSTANT_H
