// Finds the elementwise dispatch that a GEMM's epilogue can do.

#include "Conversion/ToGPU/Activation.h"

#include "Dialect/Transforms/Builders.h"
#include "Dialect/Transforms/Views.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/Math/IR/Math.h"

using namespace mlir;

namespace diecast::emit {

static Operation *getOnlyReader(Value value) {
  Operation *reader = nullptr;
  for (Operation *user : value.getUsers()) {
    if (isa<tensor::DimOp>(user))
      continue;
    if (reader)
      return nullptr;
    reader = user;
  }
  return reader;
}

/// The kernel's one op, if it computes each element of a float tensor from the
/// same element of others, and from nothing else.
static linalg::GenericOp getElementwiseOp(func::FuncOp kernel) {
  if (!kernel || !kernel.getBody().hasOneBlock())
    return {};
  auto op = dyn_cast_if_present<linalg::GenericOp>(
      kernel.front().getTerminator()->getPrevNode());
  if (!op || op->getNumResults() != 1 || op.getNumReductionLoops() != 0 ||
      !llvm::equal(op->getOperands(), kernel.getArguments()) ||
      !llvm::equal(op->getResults(), kernel.front().back().getOperands()) ||
      !op.getRegionOutputArgs()[0].use_empty() ||
      !llvm::all_of(op->getOperandTypes(), hasPlainFloats) ||
      !llvm::all_of(op.getIndexingMapsArray(),
                    [](AffineMap map) { return map.isIdentity(); }))
    return {};
  for (Operation &other : kernel.front().without_terminator())
    if (&other != op && !(isa<arith::ConstantOp>(other) &&
                          other.getResult(0).getType().isIntOrIndexOrFloat()))
      return {};
  for (Operation &step : op.getBody()->without_terminator())
    if (!isa<arith::ArithDialect, math::MathDialect>(step.getDialect()) &&
        !isa<RoundOp>(step))
      return {};
  return op;
}

std::optional<Activation> findActivation(Value product,
                                         const SymbolTable &symbols) {
  Activation found;
  Value reshaped = product;
  Operation *reader = getOnlyReader(product);
  for (; reader && isReshape(reader); reader = getOnlyReader(reshaped)) {
    found.reshapes.push_back(reader);
    reshaped = reader->getResult(0);
  }
  found.dispatch = dyn_cast_if_present<DispatchOp>(reader);
  if (!found.dispatch)
    return std::nullopt;
  found.op = getElementwiseOp(
      symbols.lookup<func::FuncOp>(found.dispatch.getKernel()));
  if (!found.op ||
      found.op->getOperandTypes() != found.dispatch->getOperandTypes())
    return std::nullopt;

  for (auto [index, input] : llvm::enumerate(found.dispatch.getInputs())) {
    if (input == reshaped) {
      found.productOperand = index;
      continue;
    }
    Value source = input;
    while (source.getDefiningOp() && isReshape(source.getDefiningOp()))
      source = source.getDefiningOp()->getOperand(0);
    if (Operation *producer = source.getDefiningOp();
        producer && !producer->isBeforeInBlock(product.getDefiningOp()))
      return std::nullopt;
    found.operands.push_back(source);
  }
  return found;
}

void replaceActivation(const Activation &activation, Value result) {
  for (Operation *reshape : activation.reshapes)
    result = retypeView(reshape, result);
  DispatchOp dispatch = activation.dispatch;
  OpBuilder builder(dispatch);
  dispatch.getResult(0).replaceAllUsesWith(
      castTensor(builder, result, dispatch.getResult(0).getType()));
  dispatch.erase();
}

} // namespace diecast::emit
