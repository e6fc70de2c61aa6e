// Which integer arithmetic the runtime does itself, before a run.

#include "diecast/Dialect/Analysis/Sizes.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace diecast;

using SizeOp = schedule::Size::Op;

/// The runtime computes in 64 bits, so it cannot wrap as narrower types do.
static bool isWide(Type type) { return type.isIndex() || type.isInteger(64); }

std::optional<SizeOp> diecast::getSizeOp(Operation *op) {
  using Result = std::optional<SizeOp>;
  if (op->getNumResults() != 1)
    return std::nullopt;
  Type type = op->getResult(0).getType();
  if (!isWide(type) &&
      !(type.isInteger(1) &&
        isa<arith::AndIOp, arith::OrIOp, arith::XOrIOp, arith::SelectOp>(op)))
    return std::nullopt;
  // Sizes are not negative, so unsigned divisions agree with signed ones.
  return TypeSwitch<Operation *, Result>(op)
      .Case([](arith::AddIOp) { return SizeOp::Add; })
      .Case([](arith::SubIOp) { return SizeOp::Sub; })
      .Case([](arith::MulIOp) { return SizeOp::Mul; })
      .Case<arith::DivSIOp, arith::DivUIOp>([](auto) { return SizeOp::Div; })
      .Case([](arith::FloorDivSIOp) { return SizeOp::FloorDiv; })
      .Case<arith::CeilDivSIOp, arith::CeilDivUIOp>(
          [](auto) { return SizeOp::CeilDiv; })
      .Case<arith::RemSIOp, arith::RemUIOp>([](auto) { return SizeOp::Rem; })
      .Case([](arith::MinSIOp) { return SizeOp::Min; })
      .Case([](arith::MaxSIOp) { return SizeOp::Max; })
      .Case([](arith::AndIOp) { return SizeOp::And; })
      .Case([](arith::OrIOp) { return SizeOp::Or; })
      .Case([](arith::XOrIOp) { return SizeOp::Xor; })
      .Case([](arith::SelectOp) { return SizeOp::Select; })
      .Default(Result());
}

bool diecast::isSizeCast(Operation *op) {
  if (isa<arith::ExtUIOp>(op))
    return op->getOperand(0).getType().isInteger(1) &&
           isWide(op->getResult(0).getType());
  return isa<arith::IndexCastOp, arith::IndexCastUIOp>(op) &&
         isWide(op->getOperand(0).getType()) &&
         isWide(op->getResult(0).getType());
}

static bool computesSize(Operation *op) {
  if (auto constant = dyn_cast<arith::ConstantOp>(op))
    return isWide(constant.getType()) || constant.getType().isInteger(1);
  if (auto comparison = dyn_cast<arith::CmpIOp>(op))
    return comparison.getPredicate() <= arith::CmpIPredicate::sge &&
           isWide(comparison.getLhs().getType());
  return getSizeOp(op) || isSizeCast(op);
}

static bool hasKnownAxis(tensor::DimOp dim) {
  int64_t axis = dim.getConstantIndex().value_or(-1);
  return axis >= 0 && axis < dim.getSource().getType().getRank();
}

SizeAnalysis::SizeAnalysis(Block &block) {
  for (Operation &op : block) {
    auto dim = dyn_cast<tensor::DimOp>(op);
    if (dim ? hasKnownAxis(dim)
            : computesSize(&op) &&
                  llvm::all_of(op.getOperands(),
                               [&](Value operand) { return isSize(operand); }))
      sizes.insert(op.getResult(0));
  }
}
