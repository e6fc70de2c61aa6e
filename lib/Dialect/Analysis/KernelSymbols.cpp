// Finds, names and erases the functions that dispatches call.

#include "diecast/Dialect/Analysis/KernelSymbols.h"

using namespace mlir;
using namespace diecast;

func::FuncOp diecast::findKernel(DispatchOp op, const SymbolTable &symbols) {
  return isa<FlatSymbolRefAttr>(op.getKernel())
             ? symbols.lookup<func::FuncOp>(op.getKernelName())
             : nullptr;
}

StringRef diecast::getKernelNumber(func::FuncOp kernel) {
  StringRef name = kernel.getName();
  name.consume_front(kernelPrefix);
  return name;
}

void diecast::eraseUnusedKernels(ModuleOp module,
                                 ArrayRef<func::FuncOp> kernels) {
  DenseSet<StringRef> used;
  auto note = [&](SymbolRefAttr symbol) {
    used.insert(symbol.getRootReference());
    return WalkResult::skip();
  };
  // Upstream's search gives up at any unknown op that has a region.
  module.getBody()->walk<WalkOrder::PreOrder>([&](Operation *op) {
    if (op->hasTrait<OpTrait::SymbolTable>())
      return WalkResult::skip();
    op->getAttrDictionary().walk<WalkOrder::PreOrder>(note);
    return WalkResult::advance();
  });
  for (func::FuncOp kernel : SetVector<func::FuncOp>(llvm::from_range, kernels))
    if (kernel.isPrivate() && !used.contains(kernel.getName()))
      kernel.erase();
}
