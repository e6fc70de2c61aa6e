// How kernels receive their buffers and report failure.

#include "Conversion/ToCPU/KernelSteps.h"

#include "Dialect/Transforms/Program.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Bufferization/IR/Bufferization.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"

using namespace mlir;
using namespace diecast;

void diecast::passByDestination(func::FuncOp kernel) {
  Block &body = kernel.front();
  Operation *terminator = body.getTerminator();
  Location loc = kernel.getLoc();
  SmallVector<BlockArgument> buffers =
      llvm::filter_to_vector(body.getArguments(), [](Value v) {
        return isa<TensorType>(v.getType());
      });
  size_t inputs = buffers.size() - terminator->getNumOperands();

  OpBuilder builder(kernel.getBody());
  for (auto [index, buffer] : llvm::enumerate(buffers)) {
    auto type = cast<RankedTensorType>(buffer.getType());
    buffer.setType(MemRefType::get(type.getShape(), type.getElementType()));
    auto tensor = bufferization::ToTensorOp::create(
        builder, loc, type, buffer, /*restrict=*/true,
        /*writable=*/index >= inputs);
    buffer.replaceAllUsesExcept(tensor, tensor);
  }
  builder.setInsertionPoint(terminator);
  for (auto [result, buffer] : llvm::zip(terminator->getOperands(),
                                         ArrayRef(buffers).drop_front(inputs)))
    bufferization::MaterializeInDestinationOp::create(builder, loc, result,
                                                      buffer)
        .setWritable(true);
  terminator->setOperands({});
  body.addArguments({builder.getIndexType(), builder.getIndexType()},
                    {loc, loc});
  updateSignature(kernel);
}

ArrayAttr diecast::returnOnFailure(func::FuncOp kernel) {
  IRRewriter rewriter(kernel);
  auto createStatus = [&](int64_t status) -> Value {
    return arith::ConstantIntOp::create(rewriter, kernel.getLoc(), status, 32);
  };
  kernel.walk([&](func::ReturnOp success) {
    rewriter.setInsertionPoint(success);
    success->setOperands(createStatus(0));
  });
  kernel.setType(rewriter.getFunctionType(kernel.getArgumentTypes(),
                                          rewriter.getI32Type()));

  SmallVector<cf::AssertOp> checks;
  kernel.walk([&](cf::AssertOp check) { checks.push_back(check); });
  SmallVector<Attribute> messages;
  for (cf::AssertOp check : checks) {
    messages.push_back(check.getMsgAttr());
    Block *next =
        rewriter.splitBlock(check->getBlock(), ++check->getIterator());
    Block *exit = rewriter.createBlock(&kernel.getBody(), kernel.end());
    func::ReturnOp::create(rewriter, check.getLoc(),
                           createStatus(messages.size()));
    rewriter.setInsertionPoint(check);
    rewriter.replaceOpWithNewOp<cf::CondBranchOp>(check, check.getArg(), next,
                                                  exit);
  }
  return rewriter.getArrayAttr(messages);
}

LLVM::LLVMFuncOp diecast::createCFunction(LLVM::LLVMFuncOp kernel,
                                          FunctionType type) {
  ImplicitLocOpBuilder b(kernel.getLoc(), kernel);
  Type pointer = LLVM::LLVMPointerType::get(b.getContext());
  Type i64 = b.getI64Type();
  auto function = LLVM::LLVMFuncOp::create(
      b, kernel.getName(),
      LLVM::LLVMFunctionType::get(b.getI32Type(),
                                  {pointer, pointer, i64, i64}));
  kernel.setName((kernel.getName() + ".body").str());
  kernel.setLinkage(LLVM::Linkage::Internal);
  // Results overlap nothing, and knowing that lets LLVM vectorise unchecked.
  for (auto [index, argument] : llvm::enumerate(kernel.getArgumentTypes()))
    if (argument == pointer)
      kernel.setArgAttr(index, LLVM::LLVMDialect::getNoAliasAttrName(),
                        b.getUnitAttr());

  b.setInsertionPointToStart(function.addEntryBlock(b));
  auto constant = [&](int64_t value) -> Value {
    return LLVM::ConstantOp::create(b, i64, value);
  };
  std::array<int32_t, 2> taken{};
  auto takeNext = [&](unsigned list, Type element) -> Value {
    Value address =
        LLVM::GEPOp::create(b, pointer, element, function.getArgument(list),
                            ArrayRef<LLVM::GEPArg>(taken[list]++));
    return LLVM::LoadOp::create(b, element, address);
  };
  SmallVector<Value> arguments;
  for (Type argument : type.getInputs().drop_back(2)) {
    auto memref = dyn_cast<MemRefType>(argument);
    if (!memref) {
      arguments.push_back(takeNext(1, i64));
      continue;
    }
    Value data = takeNext(0, pointer);
    SmallVector<Value> sizes;
    for (int64_t size : memref.getShape())
      sizes.push_back(ShapedType::isDynamic(size) ? takeNext(1, i64)
                                                  : constant(size));
    SmallVector<Value> strides(sizes.size(), constant(1));
    for (int64_t axis = memref.getRank() - 1; axis > 0; --axis)
      strides[axis - 1] = LLVM::MulOp::create(b, strides[axis], sizes[axis]);
    arguments.append({data, data, constant(0)});
    arguments.append(sizes);
    arguments.append(strides);
  }
  llvm::append_range(arguments, function.getArguments().take_back(2));
  LLVM::ReturnOp::create(
      b, LLVM::CallOp::create(b, kernel, arguments).getResult());
  return function;
}
