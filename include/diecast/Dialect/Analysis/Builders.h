// Builds and retypes the small tensor ops that passes insert.

#ifndef DIECAST_DIALECT_ANALYSIS_BUILDERS_H
#define DIECAST_DIALECT_ANALYSIS_BUILDERS_H

#include "mlir/Dialect/Linalg/IR/Linalg.h"

namespace diecast {

/// `value`, a float or a tensor of floats, rounded to `element`.
mlir::Value convert(mlir::OpBuilder &builder, mlir::Value value,
                    mlir::Type element);

/// Whether `operand` is a destination whose values its op ignores.
bool isOverwritten(mlir::OpOperand &operand);

/// A destination with the shape of `value`.
mlir::Value createEmptyLike(mlir::OpBuilder &builder, mlir::Value value,
                            mlir::Type element);

/// A tensor of zeros in `destination`.
mlir::Value createZeros(mlir::OpBuilder &builder, mlir::Value destination);

/// A generic that computes each element of `destination` from the elements of
/// `inputs` at the same position.
mlir::linalg::GenericOp createElementwise(
    mlir::OpBuilder &builder, mlir::Location location, mlir::ValueRange inputs,
    mlir::Value destination,
    llvm::function_ref<mlir::Value(mlir::OpBuilder &, mlir::ValueRange)> body);

/// Gives `to` the attributes of Diecast's that `from` has.
void copyAnnotations(mlir::Operation *from, mlir::Operation *to);

/// `value`, cast to a compatible tensor type if it has another.
mlir::Value castTensor(mlir::OpBuilder &builder, mlir::Value value,
                       mlir::Type type);

/// `value` with axis `permutation[i]` as its axis i.
mlir::Value transpose(mlir::OpBuilder &builder, mlir::Value value,
                      llvm::ArrayRef<int64_t> permutation);

/// Replaces a named linalg op by a generic. Unlike upstream's rewrite, it keeps
/// Diecast's attributes.
mlir::linalg::GenericOp generalize(mlir::linalg::LinalgOp op);

/// Replaces each elementwise op on tensors by a generic, likewise.
void convertElementwiseToGenerics(mlir::Operation *root);

/// Changes the element type of a value in place.
void setElementType(mlir::Value value, mlir::Type element);

/// Gives a linalg op a new destination, with its dtype for the result.
void setDestination(mlir::linalg::LinalgOp op, unsigned index,
                    mlir::Value destination);

/// Makes a view pass on `source` in its own dtype, and returns its result. The
/// caller must mend the users of that.
mlir::Value retypeView(mlir::Operation *view, mlir::Value source);

/// Rewrites each `tensor.dim` in terms of the arguments where it can, and then
/// erases unused ops. Other ops keep their attributes.
void simplifyDimsAndEraseDead(mlir::Operation *root);

} // namespace diecast

#endif // DIECAST_DIALECT_ANALYSIS_BUILDERS_H
