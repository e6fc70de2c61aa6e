// The constants and declarations that the host lowering adds to a module.

#include "ToHost/Symbols.h"

#include "diecast/Artifact/GpuABI.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"

using namespace mlir;

namespace diecast::host {

Value Symbols::getGlobal(ImplicitLocOpBuilder &b, StringRef name,
                         DenseElementsAttr value) {
  auto type =
      MemRefType::get(value.getType().getShape(), value.getElementType());
  StringAttr &symbol = globals[value];
  if (!symbol) {
    ImplicitLocOpBuilder apart(b.getLoc(), b.getContext());
    symbol = add(memref::GlobalOp::create(
                     apart, ("diecast_" + name).str(),
                     b.getStringAttr("private"), type, value, /*constant=*/true,
                     b.getI64IntegerAttr(gpuabi::shardAlignment)))
                 .getNameAttr();
  }
  return memref::GetGlobalOp::create(b, type, symbol.getValue());
}

Value Symbols::call(ImplicitLocOpBuilder &b, StringRef name,
                    ValueRange arguments, bool hasResult) {
  SmallVector<Type> results(hasResult, b.getI64Type());
  if (!lookup(name))
    add(func::FuncOp::create(b.getLoc(), name,
                             b.getFunctionType(arguments.getTypes(), results)))
        .setPrivate();
  auto call = func::CallOp::create(b, name, results, arguments);
  return hasResult ? call.getResult(0) : Value();
}

static Value getAddress(ImplicitLocOpBuilder &b, LLVM::GlobalOp global) {
  return LLVM::PtrToIntOp::create(b, b.getI64Type(),
                                  LLVM::AddressOfOp::create(b, global));
}

/// Another module may later be loaded at the same addresses, so the library
/// must forget this one's constants when it is unloaded.
LLVM::GlobalOp Symbols::createOwner(Location location) {
  ImplicitLocOpBuilder b(location, location.getContext());
  LLVM::GlobalOp global = add(LLVM::GlobalOp::create(
      b, b.getI8Type(), /*isConstant=*/false, LLVM::Linkage::Internal,
      "diecast_owner", b.getI8IntegerAttr(0)));
  Type none = b.getType<LLVM::LLVMVoidType>();
  constexpr StringLiteral name = "diecastHostFreeConstants";
  auto type = LLVM::LLVMFunctionType::get(none, b.getI64Type());
  if (!lookup(name))
    add(LLVM::LLVMFuncOp::create(b, name, type));
  LLVM::LLVMFuncOp destructor = add(LLVM::LLVMFuncOp::create(
      b, "diecast_unload", LLVM::LLVMFunctionType::get(none, {}),
      LLVM::Linkage::Internal));

  b.setInsertionPointToStart(destructor.addEntryBlock(b));
  LLVM::CallOp::create(b, type, name, getAddress(b, global));
  LLVM::ReturnOp::create(b, ValueRange());
  b.setInsertionPointAfter(destructor);
  constexpr int32_t usualPriority = 65535;
  LLVM::GlobalDtorsOp::create(
      b, b.getArrayAttr(SymbolRefAttr::get(destructor)),
      b.getI32ArrayAttr(usualPriority),
      b.getArrayAttr(LLVM::ZeroAttr::get(b.getContext())));
  return global;
}

Value Symbols::getOwner(ImplicitLocOpBuilder &b) {
  if (!owner)
    owner = createOwner(b.getLoc());
  return getAddress(b, owner);
}

} // namespace diecast::host
