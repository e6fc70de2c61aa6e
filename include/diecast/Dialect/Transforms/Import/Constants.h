// Weights that a front end wrote into the IR as constants.

#ifndef DIECAST_DIALECT_TRANSFORMS_IMPORT_CONSTANTS_H
#define DIECAST_DIALECT_TRANSFORMS_IMPORT_CONSTANTS_H

#include "diecast/Dialect/Analysis/Program.h"

namespace diecast {

/// Makes a parameter, whose argument keeps the values, of each constant that is
/// a weight (`const0`), a table whose rows are looked up (`table0`) or a bias
/// (`bias0`). One that multiplies positions becomes a buffer. Each gets a name
/// that no entry has yet.
void liftConstants(mlir::func::FuncOp entry);

/// The same for every constant in fp8, which can only be a stored weight.
void liftFp8Constants(mlir::func::FuncOp entry);

/// Whether `name` is of the form that those two give.
bool isLiftedName(llvm::StringRef name);

/// Whether the front end lists the model's modules and parameters, as the
/// exporter does. Its constants are then part of the model's code.
bool declaresAllParameters(mlir::func::FuncOp entry);

/// Whether `op` lies where it can read the arguments of `entry`.
bool seesArguments(mlir::func::FuncOp entry, mlir::Operation *op);

/// Whether a tensor of this type can be a parameter with a storage format.
bool isStorable(mlir::Type type);

/// False for a sparse attribute, and for a resource whose data were left out of
/// the file or cut short.
bool hasAllValues(mlir::Attribute value);

/// Null unless `value` is a constant that could become a parameter of `entry`.
mlir::ElementsAttr getLiftableData(mlir::func::FuncOp entry, mlir::Value value);

/// Appends an argument. `data` may be null.
mlir::BlockArgument addParameter(mlir::func::FuncOp entry, llvm::StringRef name,
                                 mlir::Type type, mlir::ElementsAttr data,
                                 mlir::Location location);

/// Null unless the parameter was a constant, or is a buffer with the values
/// that serve if a checkpoint lacks it.
mlir::ElementsAttr getConstantValue(const Parameter &parameter);

/// The same, but null unless the front end's IR held the tensor as a constant
/// or a global. A lowering gives it back as one, since no caller passes it.
mlir::ElementsAttr getLiftedValue(const Parameter &parameter);

/// The row-major elements of such a value.
std::string getBytes(mlir::ElementsAttr value);

/// The same as floats, for a value of a storable type.
std::vector<float> getFloats(mlir::ElementsAttr value);

/// The reverse, for a type of fp32, bf16 or fp16.
mlir::ElementsAttr getFloatsAttr(mlir::ShapedType type,
                                 llvm::ArrayRef<float> values);

/// Whether two `diecast.value` attributes are equal, or are both null.
bool haveSameValues(mlir::Attribute first, mlir::Attribute second);

} // namespace diecast

#endif // DIECAST_DIALECT_TRANSFORMS_IMPORT_CONSTANTS_H
