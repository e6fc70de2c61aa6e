// Float conversions as integer arithmetic, where upstream's are missing or
// inexact.

#include "FloatBits.h"

#include "diecast/Dialect/IR/Dialect.h"
#include "diecast/Numerics/BitPatterns.h"
#include "mlir/Dialect/Arith/IR/Arith.h"

using namespace mlir;
using namespace diecast;

namespace {

/// Arithmetic on the bits of an fp32.
class Bits {
public:
  Bits(ImplicitLocOpBuilder &builder, Value value)
      : builder(builder), value(value) {}

  static Bits of(ImplicitLocOpBuilder &builder, Value number) {
    return {builder,
            arith::BitcastOp::create(builder, builder.getI32Type(), number)};
  }

  template <typename Op> Bits apply(int32_t operand) const {
    return {builder, Op::create(builder, value, constant(operand))};
  }

  Value compare(arith::CmpIPredicate predicate, int32_t operand) const {
    return arith::CmpIOp::create(builder, predicate, value, constant(operand));
  }

  Bits unless(Value condition, Value other) const {
    return {builder, arith::SelectOp::create(builder, condition, other, value)};
  }

  Value constant(int32_t bits) const {
    return arith::ConstantIntOp::create(builder, bits, 32);
  }

  Value toFloat() const {
    return arith::BitcastOp::create(builder, builder.getF32Type(), value);
  }

  ImplicitLocOpBuilder &builder;
  Value value;
};

} // namespace

using Predicate = arith::CmpIPredicate;

constexpr int32_t quietNaN = 0x7FC00000;
constexpr int32_t infinity = 0x7F800000;

static Value decodeExponent(ImplicitLocOpBuilder &b, Value code) {
  auto constant = [&](int32_t number) -> Value {
    return arith::ConstantOp::create(b, b.getI32IntegerAttr(number));
  };
  Value exponent = arith::ExtUIOp::create(b, b.getI32Type(), code);
  auto is = [&](int32_t number) -> Value {
    return arith::CmpIOp::create(b, arith::CmpIPredicate::eq, exponent,
                                 constant(number));
  };
  Value isZero = is(0), isNan = is(255);
  Value bits = arith::ShLIOp::create(b, exponent, constant(23));
  // The top bit of the mantissa makes 2^-127 of zero, and NaN of infinity.
  Value marked = arith::OrIOp::create(b, bits, constant(1 << 22));
  bits = arith::SelectOp::create(b, arith::OrIOp::create(b, isZero, isNan),
                                 marked, bits);
  return arith::BitcastOp::create(b, b.getF32Type(), bits);
}

/// `Patterns` are the FloatBits of an fp8 type.
template <typename Patterns>
static Value decodeFp8(ImplicitLocOpBuilder &b, Value code) {
  int32_t dropped = Patterns::dropped;
  Bits byte(b, arith::ExtUIOp::create(b, b.getI32Type(), code));
  Bits magnitude = byte.apply<arith::AndIOp>(0x7F);
  Bits normal = magnitude.apply<arith::ShLIOp>(dropped).apply<arith::AddIOp>(
      Patterns::rebias);
  // A subnormal is a multiple of the smallest; no fp32 subnormal is involved.
  Value smallest =
      arith::ConstantOp::create(b, b.getF32FloatAttr(Patterns::decode(1)));
  Value subnormal = arith::MulFOp::create(
      b, arith::SIToFPOp::create(b, b.getF32Type(), magnitude.value), smallest);
  Value result = normal
                     .unless(magnitude.compare(Predicate::ult,
                                               1 << Patterns::mantissaBits),
                             Bits::of(b, subnormal).value)
                     .value;
  if (Patterns::hasInfinity)
    result =
        Bits(b, result)
            .unless(magnitude.compare(Predicate::eq, Patterns::maxCode + 1),
                    byte.constant(infinity))
            .value;
  Value isNaN =
      Patterns::hasNegativeZero
          ? magnitude.compare(Predicate::ugt,
                              Patterns::maxCode + Patterns::hasInfinity)
          : byte.compare(Predicate::eq, 0x80);
  Bits sign = byte.apply<arith::AndIOp>(0x80).apply<arith::ShLIOp>(24);
  return Bits(b, arith::OrIOp::create(b, result, sign.value))
      .unless(isNaN, byte.constant(quietNaN))
      .toFloat();
}

Type diecast::getEntryType(MLIRContext *context, DType type) {
  return getBitWidth(type) == 8 ? Type(IntegerType::get(context, 8))
                                : getFloatType(context, type);
}

Value diecast::expandDecode(ImplicitLocOpBuilder &b, Value entry, DType type) {
  if (isPlainFloat(type))
    return expandRound(b, entry, b.getF32Type());
  if (type == DType::E8M0)
    return decodeExponent(b, entry);
  return withBitPatterns(type, [&]<typename Patterns>(Patterns) -> Value {
    if constexpr (Fp8Bits<Patterns>)
      return decodeFp8<Patterns>(b, entry);
    refuseDType(type, "generate code that decodes");
  });
}

static Value roundToBF16(ImplicitLocOpBuilder &b, Value value) {
  Bits bits = Bits::of(b, value);
  Bits odd = bits.apply<arith::ShRUIOp>(16).apply<arith::AndIOp>(1);
  Value isNaN =
      arith::CmpFOp::create(b, arith::CmpFPredicate::UNO, value, value);
  Bits rounded = Bits(b, arith::AddIOp::create(b, bits.value, odd.value))
                     .apply<arith::AddIOp>(0x7FFF)
                     .unless(isNaN, bits.constant(quietNaN))
                     .apply<arith::ShRUIOp>(16);
  return arith::BitcastOp::create(
      b, b.getBF16Type(),
      arith::TruncIOp::create(b, b.getI16Type(), rounded.value));
}

static Value widenBF16(ImplicitLocOpBuilder &b, Value value) {
  Value half = arith::BitcastOp::create(b, b.getI16Type(), value);
  return Bits(b, arith::ExtUIOp::create(b, b.getI32Type(), half))
      .apply<arith::ShLIOp>(16)
      .toFloat();
}

/// An f64 as the fp32 next to it whose last bit is set, unless it is exact.
/// Rounding that again gives what rounding the f64 would.
static Value roundToOdd(ImplicitLocOpBuilder &b, Value value) {
  Value nearest = arith::TruncFOp::create(b, b.getF32Type(), value);
  Value back = arith::ExtFOp::create(b, value.getType(), nearest);
  Bits bits = Bits::of(b, nearest);
  Value isInexact =
      arith::CmpFOp::create(b, arith::CmpFPredicate::ONE, back, value);
  Value isFarther = arith::XOrIOp::create(
      b, arith::CmpFOp::create(b, arith::CmpFPredicate::OGT, back, value),
      bits.compare(Predicate::slt, 0));
  Bits odd = bits.unless(isFarther, bits.apply<arith::SubIOp>(1).value)
                 .apply<arith::OrIOp>(1);
  return bits.unless(isInexact, odd.value).toFloat();
}

Value diecast::expandRound(ImplicitLocOpBuilder &b, Value value, Type type,
                           BF16Rounding rounding) {
  Type f32 = b.getF32Type();
  if (value.getType().isBF16())
    value = widenBF16(b, value);
  else if (value.getType().isF16())
    value = arith::ExtFOp::create(b, f32, value);
  else if (value.getType().isF64())
    value = type == f32 ? arith::TruncFOp::create(b, f32, value)
                        : roundToOdd(b, value);

  if (type.isBF16() && rounding == BF16Rounding::Integers)
    return roundToBF16(b, value);
  if (type.isBF16() || type.isF16())
    return arith::TruncFOp::create(b, type, value);
  return type.isF64() ? arith::ExtFOp::create(b, type, value) : value;
}

void diecast::expandRoundOps(Operation *root, BF16Rounding rounding) {
  root->walk([&](RoundOp round) {
    ImplicitLocOpBuilder builder(round.getLoc(), round);
    round.replaceAllUsesWith(
        expandRound(builder, round.getSource(), round.getType(), rounding));
    round.erase();
  });
}
