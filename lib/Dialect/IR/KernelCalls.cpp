// How dispatches and launches refer to their kernels.

#include "diecast/Dialect/IR/Dialect.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

using namespace mlir;
using namespace diecast;

/// Null, after an error, unless `name` is a function.
static FunctionOpInterface findKernel(Operation *call, SymbolRefAttr name,
                                      SymbolTableCollection &symbols) {
  auto kernel =
      symbols.lookupNearestSymbolFrom<FunctionOpInterface>(call, name);
  if (!kernel)
    call->emitOpError() << "calls " << name << ", which is not a function";
  return kernel;
}

LogicalResult DispatchOp::verifySymbolUses(SymbolTableCollection &symbols) {
  FunctionOpInterface kernel = findKernel(*this, getKernel(), symbols);
  if (!kernel)
    return failure();
  // A lowered kernel takes its buffers and sizes in two arrays.
  if (!getKernel().getNestedReferences().empty())
    return success();
  auto type =
      FunctionType::get(getContext(), getOperandTypes(), getResultTypes());
  if (!isa<func::FuncOp>(kernel) || kernel.getFunctionType() != type ||
      !kernel.getFunctionBody().hasOneBlock())
    return emitOpError() << "needs a func.func of one block and type " << type
                         << ", found " << kernel.getFunctionType();
  return success();
}

LogicalResult LaunchOp::verify() {
  if (getKernels().size() != getBlocks().size())
    return emitOpError("needs one count of blocks for each kernel");
  if (getParameters().size() != getReads().size())
    return emitOpError("needs one count of reads for each parameter");
  return success();
}

LogicalResult LaunchOp::verifySymbolUses(SymbolTableCollection &symbols) {
  for (auto name : getKernels().getAsRange<SymbolRefAttr>())
    if (!findKernel(*this, name, symbols))
      return failure();
  return success();
}

void diecast::referToKernelsIn(Operation *kernels, Operation *entry) {
  auto nest = [&](Attribute name) {
    return SymbolRefAttr::get(
        SymbolTable::getSymbolName(kernels),
        FlatSymbolRefAttr::get(cast<SymbolRefAttr>(name).getLeafReference()));
  };
  entry->walk([&](DispatchOp op) { op.setKernelAttr(nest(op.getKernel())); });
  entry->walk([&](LaunchOp op) {
    op.setKernelsAttr(ArrayAttr::get(
        op.getContext(),
        llvm::to_vector_of<Attribute>(llvm::map_range(op.getKernels(), nest))));
  });
}
