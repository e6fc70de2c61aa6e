// The private functions that run a host's fused GEMMs, and the calls of them.

#ifndef DIECAST_CONVERSION_TOHOST_PRODUCTS_H
#define DIECAST_CONVERSION_TOHOST_PRODUCTS_H

#include "ToHost/Entry.h"
#include "llvm/ADT/StringMap.h"

namespace diecast::host {

/// A function on memrefs, which all products of the same kind share.
struct Product {
  /// The fused op on tensors, alone in a function that takes its operands in
  /// order. It stands for all of those products, once they are erased.
  mlir::func::FuncOp prototype;
  FusedGemmOp getOp() const {
    return *mlir::func::FuncOp(prototype).getOps<FusedGemmOp>().begin();
  }
  std::shared_ptr<const Weight> weight;
  bool hasExperts = false;

  /// Its body has only a return, until a target fills it.
  mlir::func::FuncOp function;
  /// The argument of `function` for each of the prototype's but the weight.
  mlir::IRMapping buffers;
  /// The arguments for the weight's buffers.
  mlir::ValueRange weightBuffers;
  /// Null unless the weight's shards are read where they are.
  mlir::Value ownRank;
};

class Products {
public:
  /// With `roundsInputs`, a product gets its input in its compute dtype.
  Products(Symbols &symbols, bool roundsInputs);

  /// Replaces `op` by a call.
  void call(Entry &entry, FusedGemmOp op);

  std::vector<Product> &getAll() { return all; }
  /// Lies in the host's module, so that passes can run on it, until this ends.
  mlir::ModuleOp getPrototypes() { return *prototypes; }

private:
  mlir::Value roundInput(FusedGemmOp op);
  Product &find(FusedGemmOp op, const std::shared_ptr<const Weight> &weight,
                mlir::TypeRange arguments);

  Symbols &symbols;
  bool roundsInputs;
  mlir::OwningOpRef<mlir::ModuleOp> prototypes;
  std::vector<Product> all;
  llvm::StringMap<size_t> positions;
  llvm::DenseMap<std::pair<mlir::Value, mlir::Type>, mlir::Value> rounded;
};

/// Asserts that the library found every expert's number inside its stack.
void checkExperts(mlir::ImplicitLocOpBuilder &b, mlir::Value answer);

/// Fills a product's function with a call of the CPU's kernels.
void callCpuKernels(Symbols &symbols, Product &product);

/// Fills the products' functions with launches, once `diecast-lower-to-gpu` has
/// run on their prototypes. Returns the number of kernels.
int64_t launchGpuKernels(Symbols &symbols, Products &products);

} // namespace diecast::host

#endif // DIECAST_CONVERSION_TOHOST_PRODUCTS_H
