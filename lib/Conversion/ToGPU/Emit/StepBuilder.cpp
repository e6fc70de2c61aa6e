// Writes a step's sizes into the entry function, and keeps its kernels.

#include "ToGPU/Emit/StepBuilder.h"

#include "diecast/Support/Text.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

using namespace mlir;

namespace diecast::emit {

Int StepBuilder::getExtent(Value tensor, int64_t axis) {
  return wrap(createOrFold<tensor::DimOp>(tensor, axis));
}

Int StepBuilder::multiplyExtents(Value tensor, int64_t first, int64_t end) {
  Int product = index(1);
  for (int64_t axis : llvm::seq(first, end))
    product = product * getExtent(tensor, axis);
  return product;
}

Attribute StepBuilder::getKernel(StringRef kind, const std::string &key,
                                 int64_t threads,
                                 function_ref<void(Kernel &)> emit) {
  Attribute &name = kernels[kind.str() + key];
  if (!name) {
    Kernel kernel(module, getLoc(), target, threads);
    emit(kernel);
    name = FlatSymbolRefAttr::get(
        kernel.finish(concat(kind.str(), counts[kind]++)));
  }
  return name;
}

std::string getKernelKey(Operation *op, ArrayRef<Attribute> more) {
  std::string key;
  llvm::raw_string_ostream stream(key);
  llvm::interleaveComma(op->getOperandTypes(), stream);
  llvm::interleaveComma(op->getResultTypes(), stream);
  llvm::interleaveComma(more, stream);
  return key;
}

} // namespace diecast::emit
