// A GPU kernel under construction: its arguments, threads and failures.

#include "ToGPU/Emit/Kernel.h"

#include "diecast/Dialect/IR/Annotations.h"

using namespace mlir;

namespace diecast::emit {

Kernel::Kernel(gpu::GPUModuleOp module, Location location,
               const TargetInfo &target, int64_t threads)
    : Emitter(location, target), module(module), threads(threads) {
  setInsertionPointToEnd(module.getBody());
  function = LLVM::LLVMFuncOp::create(
      *this, "unnamed",
      LLVM::LLVMFunctionType::get(getType<LLVM::LLVMVoidType>(), {}));
  createBlock(&function.getBody());
  thread = wrap(target.getThreadId(*this, threads));
  block = wrap(target.getBlockId(*this));
}

Value Kernel::addPointer() {
  return function.front().addArgument(getGlobalPointerType(), getLoc());
}

Int Kernel::addInteger() {
  return wrap(function.front().addArgument(getI64Type(), getLoc()));
}

void Kernel::addStatus() {
  status = addPointer();
  step = addInteger();
}

LLVM::LLVMFuncOp Kernel::finish(StringRef name) {
  LLVM::ReturnOp::create(*this, ValueRange());
  function.setName(name);
  function.setFunctionType(LLVM::LLVMFunctionType::get(
      getType<LLVM::LLVMVoidType>(),
      llvm::to_vector(function.front().getArgumentTypes())));
  markAsKernel(target, function, threads, failures);
  return function;
}

Value Kernel::allocateShared(int64_t bytes) {
  // Static arrays beside this one could overlap it, or shift its alignment.
  constexpr StringLiteral name = "dynamic_shared";
  auto global = module.lookupSymbol<LLVM::GlobalOp>(name);
  if (!global) {
    InsertionGuard guard(*this);
    setInsertionPointToStart(module.getBody());
    global = LLVM::GlobalOp::create(
        *this, LLVM::LLVMArrayType::get(getI8Type(), 0), /*isConstant=*/false,
        LLVM::Linkage::External, name, Attribute(), /*alignment=*/1024,
        sharedMemory);
  }
  function->setAttr(annotation::sharedBytes, getI64IntegerAttr(bytes));
  return LLVM::AddressOfOp::create(*this, global);
}

void Kernel::setBox(StringRef annotation, const schedule::Box &box) {
  function->setAttr(annotation,
                    getDenseI64ArrayAttr({box.rows, box.bytes, box.pitch}));
}

void Kernel::setResidentBlocks(int64_t count) {
  target.setResidentBlocks(function, count);
}

void Kernel::fail(StringRef message) {
  Attribute text = getStringAttr(message);
  if (!llvm::is_contained(failures, text))
    failures.push_back(text);
  recordFailure(*this, target, status, step,
                llvm::find(failures, text) - failures.begin());
}

} // namespace diecast::emit
