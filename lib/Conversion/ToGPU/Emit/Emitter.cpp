// Writes integer arithmetic, control flow and memory accesses as C++ does.

#include "ToGPU/Emit/Emitter.h"

#include "ToGPU/Emit/TargetInfo.h"
#include "diecast/Dialect/IR/Dialect.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"

using namespace mlir;

namespace diecast::emit {

std::optional<int64_t> Int::getConstant() const {
  return getConstantIntValue(value);
}

Int Int::toI64() const {
  if (!value.getType().isInteger(32))
    return *this;
  return emitter->wrap(
      emitter->createOrFold<arith::ExtSIOp>(emitter->getI64Type(), value));
}

Int Int::toI32() const {
  Type i32 = emitter->getI32Type();
  unsigned width = value.getType().getIntOrFloatBitWidth();
  if (width == 32)
    return *this;
  return emitter->wrap(width > 32
                           ? emitter->createOrFold<arith::TruncIOp>(i32, value)
                           : emitter->createOrFold<arith::ExtUIOp>(i32, value));
}

Int Int::like(int64_t constant) const {
  return emitter->constant(constant, value.getType());
}

template <typename Op, typename... First>
Int Int::apply(Int other, First... first) const {
  bool isMixed = value.getType() != other.value.getType();
  Value lhs = isMixed ? toI64() : *this;
  Value rhs = isMixed ? other.toI64() : other;
  return emitter->wrap(emitter->createOrFold<Op>(first..., lhs, rhs));
}

using enum arith::CmpIPredicate;
Int Int::operator+(Int other) const { return apply<arith::AddIOp>(other); }
Int Int::operator-(Int other) const { return apply<arith::SubIOp>(other); }
Int Int::operator*(Int other) const { return apply<arith::MulIOp>(other); }
Int Int::operator/(Int other) const { return apply<arith::DivUIOp>(other); }
Int Int::operator%(Int other) const { return apply<arith::RemUIOp>(other); }
Int Int::operator&(Int other) const { return apply<arith::AndIOp>(other); }
Int Int::operator|(Int other) const { return apply<arith::OrIOp>(other); }
Int Int::operator^(Int other) const { return apply<arith::XOrIOp>(other); }
Int Int::operator<<(Int other) const { return apply<arith::ShLIOp>(other); }
Int Int::operator>>(Int other) const { return apply<arith::ShRUIOp>(other); }
Int Int::operator<(Int other) const { return apply<arith::CmpIOp>(other, slt); }
Int Int::operator<=(Int other) const {
  return apply<arith::CmpIOp>(other, sle);
}
Int Int::operator>(Int other) const { return other < *this; }
Int Int::operator>=(Int other) const { return other <= *this; }
Int Int::equals(Int other) const { return apply<arith::CmpIOp>(other, eq); }
Int Int::min(Int other) const { return apply<arith::MinSIOp>(other); }
Int Int::max(Int other) const { return apply<arith::MaxSIOp>(other); }
Int Int::ceilDiv(Int other) const { return (*this + (other - 1)) / other; }

Int Int::select(Int whenTrue, Int whenFalse) const {
  return whenTrue.apply<arith::SelectOp>(whenFalse, value);
}

Int countBytes(DType type, Int count) {
  // One of these two folds away, so no count of bits can overflow.
  int64_t inByte = std::max<int64_t>(8 / getBitWidth(type), 1);
  return count.ceilDiv(inByte) * countBytes(type, 1);
}

int64_t Emitter::getWarpSize() const { return target.chip.warpSize; }

Int Emitter::constant(int64_t value, Type type) {
  APInt bits(type.isIndex() ? 64 : type.getIntOrFloatBitWidth(), value,
             /*isSigned=*/false, /*implicitTrunc=*/true);
  return wrap(arith::ConstantOp::create(*this, IntegerAttr::get(type, bits)));
}

Value Emitter::f32(float value) {
  return arith::ConstantOp::create(*this, getF32FloatAttr(value));
}

void Emitter::when(Int condition, function_ref<void()> body,
                   function_ref<void()> otherwise) {
  if (std::optional<int64_t> known = condition.getConstant()) {
    if (function_ref<void()> side = *known ? body : otherwise)
      side();
    return;
  }
  auto branch = scf::IfOp::create(*this, Value(condition), bool(otherwise));
  InsertionGuard guard(*this);
  setInsertionPointToStart(branch.thenBlock());
  body();
  if (!otherwise)
    return;
  setInsertionPointToStart(branch.elseBlock());
  otherwise();
}

Value Emitter::whenOr(Int condition, Value fallback,
                      function_ref<Value()> body) {
  return updateWhen(condition, {fallback},
                    [&](const Values &) { return Values{body()}; })[0];
}

Values Emitter::updateWhen(Int condition, const Values &values,
                           function_ref<Values(Values)> body) {
  auto branch = scf::IfOp::create(*this, ValueRange(values).getTypes(),
                                  Value(condition), /*withElseRegion=*/true);
  InsertionGuard guard(*this);
  setInsertionPointToStart(branch.thenBlock());
  scf::YieldOp::create(*this, body(values));
  setInsertionPointToStart(branch.elseBlock());
  scf::YieldOp::create(*this, values);
  return branch.getResults();
}

void Emitter::loop(Int begin, Int end, int64_t stride,
                   function_ref<void(Int)> body) {
  auto carryNothing = [&](Int index, const Values &) {
    body(index);
    return Values();
  };
  loop(begin, end, stride, {}, carryNothing);
}

Values Emitter::loop(Int begin, Int end, int64_t stride, ValueRange carried,
                     function_ref<Values(Int, Values)> body, int unroll) {
  auto loop = scf::ForOp::create(
      *this, Value(begin), Value(end), Value(begin.like(stride)), carried,
      [](OpBuilder &, Location, Value, ValueRange) {});
  auto unrolling = LLVM::LoopUnrollAttr::get(
      context, unroll == 1 ? getBoolAttr(true) : nullptr,
      unroll == 1 ? nullptr : getI32IntegerAttr(unroll), {}, {}, {}, {}, {});
  loop->setAttr("loop_annotation", LLVM::LoopAnnotationAttr::get(
                                       context, {}, {}, {}, unrolling, {}, {},
                                       {}, {}, {}, {}, {}, {}, {}, {}, {}));
  InsertionGuard guard(*this);
  setInsertionPointToStart(loop.getBody());
  scf::YieldOp::create(*this, body(wrap(loop.getInductionVar()),
                                   Values(loop.getRegionIterArgs())));
  return loop.getResults();
}

void Emitter::repeat(function_ref<Int()> body) {
  auto loop = scf::WhileOp::create(*this, TypeRange(), ValueRange());
  InsertionGuard guard(*this);
  createBlock(&loop.getBefore());
  scf::ConditionOp::create(*this, Value(body()), ValueRange());
  createBlock(&loop.getAfter());
  scf::YieldOp::create(*this);
}

Type Emitter::getGlobalPointerType() {
  return LLVM::LLVMPointerType::get(context, globalMemory);
}

Value Emitter::advance(Value pointer, Int bytes) {
  if (bytes.getConstant() == 0)
    return pointer;
  return LLVM::GEPOp::create(*this, pointer.getType(), getI8Type(), pointer,
                             ValueRange{Value(bytes)});
}

Value Emitter::advance(Value pointer, int64_t bytes) {
  return advance(pointer, i64(bytes));
}

static unsigned getSize(Type type) {
  return DataLayout().getTypeSize(type).getFixedValue();
}

Value Emitter::load(Type type, Value pointer, bool isVolatile) {
  return LLVM::LoadOp::create(*this, type, pointer, getSize(type), isVolatile);
}

void Emitter::store(Value value, Value pointer) {
  LLVM::StoreOp::create(*this, value, pointer, getSize(value.getType()));
}

Values Emitter::load(Type type, int64_t count, Value pointer) {
  if (count == 1)
    return {load(type, pointer)};
  return unpack(load(VectorType::get(count, type), pointer));
}

void Emitter::store(ArrayRef<Value> values, Value pointer) {
  store(values.size() == 1 ? values[0] : pack(values), pointer);
}

Value Emitter::bitcast(Value value, Type type) {
  return createOrFold<LLVM::BitcastOp>(type, value);
}

Value Emitter::pack(ArrayRef<Value> elements) {
  Value vector = LLVM::PoisonOp::create(
      *this, VectorType::get(elements.size(), elements[0].getType()));
  for (auto [index, element] : llvm::enumerate(elements))
    vector = LLVM::InsertElementOp::create(*this, vector, element, i32(index));
  return vector;
}

Values Emitter::unpack(Value aggregate) {
  Values elements;
  if (auto vector = dyn_cast<VectorType>(aggregate.getType())) {
    for (int64_t index : llvm::seq(vector.getNumElements()))
      elements.push_back(
          LLVM::ExtractElementOp::create(*this, aggregate, i32(index)));
    return elements;
  }
  auto record = cast<LLVM::LLVMStructType>(aggregate.getType());
  for (int64_t index : llvm::seq<int64_t>(record.getBody().size()))
    elements.push_back(LLVM::ExtractValueOp::create(*this, aggregate, index));
  return elements;
}

Value Emitter::round(Value value, Type type) {
  return value.getType() == type ? value : RoundOp::create(*this, type, value);
}

} // namespace diecast::emit
