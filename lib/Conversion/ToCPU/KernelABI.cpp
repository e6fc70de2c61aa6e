// How kernels receive their buffers and report failure.

#include "ToCPU/KernelSteps.h"

#include "Kernels.h"
#include "mlir/Dialect/Arith/IR/Arith.h"

using namespace mlir;
using namespace diecast;

ArrayAttr diecast::returnOnFailure(func::FuncOp kernel) {
  ImplicitLocOpBuilder b(kernel.getLoc(), kernel);
  auto createStatus = [&](int64_t status) -> Value {
    return arith::ConstantIntOp::create(b, status, 32);
  };
  kernel.walk([&](func::ReturnOp success) {
    b.setInsertionPoint(success);
    success->setOperands(createStatus(0));
  });
  kernel.setType(b.getFunctionType(kernel.getArgumentTypes(), b.getI32Type()));

  SmallVector<cf::AssertOp> checks;
  kernel.walk([&](cf::AssertOp check) { checks.push_back(check); });
  SmallVector<Attribute> messages;
  for (cf::AssertOp check : checks) {
    messages.push_back(check.getMsgAttr());
    branchOnFailure(b, check);
    func::ReturnOp::create(b, createStatus(messages.size()));
  }
  return b.getArrayAttr(messages);
}

LLVM::LLVMFuncOp diecast::createCFunction(LLVM::LLVMFuncOp kernel,
                                          FunctionType type) {
  ImplicitLocOpBuilder b(kernel.getLoc(), kernel);
  Type pointer = LLVM::LLVMPointerType::get(b.getContext());
  Type i64 = b.getI64Type();
  LLVM::LLVMFuncOp function =
      openWrapper(b, kernel,
                  LLVM::LLVMFunctionType::get(b.getI32Type(),
                                              {pointer, pointer, i64, i64}));

  std::array<int32_t, 2> taken{};
  auto takeNext = [&](unsigned list, Type element) -> Value {
    Value address =
        LLVM::GEPOp::create(b, pointer, element, function.getArgument(list),
                            ArrayRef<LLVM::GEPArg>(taken[list]++));
    return LLVM::LoadOp::create(b, element, address);
  };
  SmallVector<Value> arguments = describeArguments(
      b, type.getInputs().drop_back(2), [&] { return takeNext(0, pointer); },
      [&] { return takeNext(1, i64); });
  llvm::append_range(arguments, function.getArguments().take_back(2));
  LLVM::ReturnOp::create(
      b, LLVM::CallOp::create(b, kernel, arguments).getResult());
  return function;
}
