// Weights that a front end wrote into the IR as constants.

#ifndef DIECAST_DIALECT_TRANSFORMS_IMPORT_CONSTANTS_H
#define DIECAST_DIALECT_TRANSFORMS_IMPORT_CONSTANTS_H

#include "diecast/Dialect/Analysis/Program.h"

namespace diecast {

/// In a function that names no parameter or buffer, makes each constant that is
/// the weight of a contraction a parameter, whose argument keeps the values. It
/// gets a name that no entry has yet.
void liftConstants(mlir::func::FuncOp entry);

/// Null unless the parameter was a constant, or is a buffer with the values
/// that serve if a checkpoint lacks it.
mlir::ElementsAttr getConstantValue(const Parameter &parameter);

/// The same, but null unless the front end's IR held the tensor as a constant
/// or a global. A lowering gives it back as one, since no caller passes it.
mlir::ElementsAttr getLiftedValue(const Parameter &parameter);

/// The row-major elements of such a value.
std::string getBytes(mlir::ElementsAttr value);

/// Whether two `diecast.value` attributes are equal, or are both null.
bool haveSameValues(mlir::Attribute first, mlir::Attribute second);

} // namespace diecast

#endif // DIECAST_DIALECT_TRANSFORMS_IMPORT_CONSTANTS_H
