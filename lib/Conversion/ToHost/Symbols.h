// The constants and declarations that the host lowering adds to a module.

#ifndef DIECAST_CONVERSION_TOHOST_SYMBOLS_H
#define DIECAST_CONVERSION_TOHOST_SYMBOLS_H

#include "diecast/Dialect/IR/Dialect.h"

namespace diecast::host {

class Symbols {
public:
  explicit Symbols(mlir::ModuleOp module) : module(module), table(module) {}

  /// Puts `symbol` in the module, with a name that nothing else has.
  template <typename Op> Op add(Op symbol) {
    table.insert(symbol);
    return symbol;
  }
  mlir::Operation *lookup(llvm::StringRef name) const {
    return table.lookup(name);
  }

  /// A memref of `value`, aligned as kernels need their weights.
  mlir::Value getGlobal(mlir::ImplicitLocOpBuilder &b, llvm::StringRef name,
                        mlir::DenseElementsAttr value);

  /// Calls a function of HostABI.h, and returns its result if it has one.
  mlir::Value call(mlir::ImplicitLocOpBuilder &b, llvm::StringRef name,
                   mlir::ValueRange arguments, bool hasResult = true);

  /// The address that stands for this module in diecastHostGetConstant.
  mlir::Value getOwner(mlir::ImplicitLocOpBuilder &b);

  mlir::ModuleOp module;

private:
  mlir::LLVM::GlobalOp createOwner(mlir::Location location);

  mlir::SymbolTable table;
  llvm::DenseMap<mlir::Attribute, mlir::StringAttr> globals;
  mlir::LLVM::GlobalOp owner;
};

} // namespace diecast::host

#endif // DIECAST_CONVERSION_TOHOST_SYMBOLS_H
