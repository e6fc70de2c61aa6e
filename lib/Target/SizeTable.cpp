// The sizes of a schedule, each once.

#include "SizeTable.h"

#include "diecast/Dialect/Analysis/Sizes.h"
#include "mlir/Dialect/Arith/IR/Arith.h"

using namespace mlir;
using namespace diecast;

using schedule::SizeId;
using SizeOp = schedule::Size::Op;

SizeId SizeTable::add(const schedule::Size &size) {
  auto [found, isNew] = known.try_emplace(
      {size.op, size.value, size.axis, size.operands}, sizes.size());
  if (isNew)
    sizes.push_back(size);
  return found->second;
}

SizeId SizeTable::apply(SizeOp op, std::vector<SizeId> operands) {
  return add({op, 0, 0, std::move(operands)});
}

SizeId SizeTable::getConstant(int64_t value) {
  return add({SizeOp::Constant, value, 0, {}});
}

SizeId SizeTable::getInputDim(int64_t input, int64_t axis) {
  return add({SizeOp::Dim, input, axis, {}});
}

SizeId SizeTable::getProduct(ArrayRef<SizeId> factors) {
  SizeId product = factors.empty() ? getConstant(1) : factors.consume_front();
  for (SizeId factor : factors)
    product = apply(SizeOp::Mul, {product, factor});
  return product;
}

SizeId SizeTable::get(OpFoldResult size) {
  if (auto value = dyn_cast<Value>(size))
    return ids.at(value);
  APInt bits = cast<IntegerAttr>(cast<Attribute>(size)).getValue();
  return getConstant(bits.getBitWidth() == 1 ? bits.getBoolValue()
                                             : bits.getSExtValue());
}

void SizeTable::translate(Operation *op) {
  Value result = op->getResult(0);
  if (auto constant = dyn_cast<arith::ConstantOp>(op))
    return set(result, get(constant.getValue()));
  std::vector<SizeId> operands;
  for (Value operand : op->getOperands())
    operands.push_back(get(operand));
  if (isSizeCast(op))
    return set(result, operands[0]);
  auto comparison = dyn_cast<arith::CmpIOp>(op);
  if (!comparison)
    return set(result, apply(*getSizeOp(op), operands));

  // The schedule has only == and <.
  using enum arith::CmpIPredicate;
  arith::CmpIPredicate predicate = comparison.getPredicate();
  if (predicate == sgt || predicate == sle)
    std::swap(operands[0], operands[1]);
  bool isEquality = predicate == eq || predicate == ne;
  SizeId holds = apply(isEquality ? SizeOp::Equal : SizeOp::Less, operands);
  bool isNegated = predicate == ne || predicate == sle || predicate == sge;
  set(result, isNegated ? apply(SizeOp::Xor, {holds, getConstant(1)}) : holds);
}
