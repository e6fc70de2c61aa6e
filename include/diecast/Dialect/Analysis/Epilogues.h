// Finds the elementwise dispatch that can run as the last part of a product.

#ifndef DIECAST_DIALECT_ANALYSIS_EPILOGUES_H
#define DIECAST_DIALECT_ANALYSIS_EPILOGUES_H

#include "diecast/Dialect/IR/Dialect.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"

namespace diecast {

/// A dispatch that computes each element of a float tensor from the same
/// element of some products and other tensors, and from nothing else.
struct Epilogue {
  DispatchOp dispatch;
  /// The only op of its kernel, but for scalar constants.
  mlir::linalg::GenericOp op;
  /// What it reads besides the products, each once and before any reshape.
  llvm::SmallVector<mlir::Value> operands;
  /// Where each input of `op` is in a list of the products and then `operands`.
  llvm::SmallVector<unsigned> positions;

  /// Builds the arithmetic of one element, from those of that list.
  mlir::Value build(mlir::OpBuilder &builder, mlir::ValueRange elements) const;

  /// A destination of one axis for its result. `product` need not have run.
  mlir::Value createDestination(mlir::OpBuilder &builder,
                                mlir::Value product) const;

  /// Erases the dispatch, for `flat`, which has its values along one axis.
  void replace(mlir::Value flat) const;
};

/// Empty unless such a dispatch is the only reader of each of `products`, which
/// must be results of ops with a destination. To ask for a size is not to read.
std::optional<Epilogue> findEpilogue(mlir::ValueRange products,
                                     const mlir::SymbolTable &symbols);

/// Moves the sizes, reshapes and casts of parameters that give `values` ahead
/// of `point`. Fails, and moves nothing, if any other op would have to move.
bool makeAvailable(mlir::ValueRange values, mlir::Operation *point);

} // namespace diecast

#endif // DIECAST_DIALECT_ANALYSIS_EPILOGUES_H
