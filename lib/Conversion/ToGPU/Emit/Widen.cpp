// Converts weights to the compute dtype in registers, two at a time.

#include "ToGPU/Emit/Widen.h"

#include "diecast/Dialect/IR/Dialect.h"
#include "diecast/Numerics/BitPatterns.h"
#include "mlir/Dialect/Arith/IR/Arith.h"

using namespace mlir;

namespace diecast::emit {

constexpr int64_t inBothHalves = 0x00010001;
constexpr int64_t inAllBytes = 0x01010101;
/// In a selector: the sign of a byte, and the first byte of `high`.
constexpr int signOf = 8;
constexpr int firstHigh = 4;

/// The bytes of `word` that `picks` name, lowest first; `firstHigh` is zero.
static Int pick(Emitter &e, Int word, std::array<int, 4> picks) {
  return e.target.permuteBytes(
      e, word, e.i32(0),
      e.i32(picks[0] | picks[1] << 4 | picks[2] << 8 | picks[3] << 12));
}

static Type getPairType(Emitter &e, DType type) {
  return VectorType::get(2, getFloatType(e.getContext(), type));
}

bool canWiden(Format format) {
  bool hasFp8Codes = llvm::is_contained(
      {DType::E4M3, DType::E5M2, DType::E4M3FNUZ}, format.element);
  if (!format.isScaled())
    return hasFp8Codes || isPlainFloat(format.element);
  return hasFp8Codes && format.getNumPlanes() == 2 &&
         llvm::is_contained({DType::F32, DType::E8M0},
                            format.getPlane(scalePlane).type);
}

Value widenScale(Emitter &e, Value bits, Format format) {
  DType type = format.getOnlyScale().type;
  if (type == DType::F32)
    return e.bitcast(bits, e.getF32Type());
  if (type != DType::E8M0)
    refuseDType(type, "read scales in");
  // The least E8M0 byte means 2^-127, which is a subnormal, and the greatest
  // NaN. As an exponent that one is infinity, which alone is NaN times zero.
  Value power = e.bitcast((e.wrap(bits) << 23).max(1 << 22), e.getF32Type());
  return LLVM::FMAOp::create(e, power, e.f32(0), power);
}

/// It works on bits, since math ops would need a library, which a host's
/// serialisation of the kernels may not find.
Value applyScale(Emitter &e, Value value, Value scale) {
  auto getBits = [&](Value number) {
    return e.wrap(e.bitcast(number, e.getI32Type()));
  };
  auto isInfinite = [&](Value number) {
    return (getBits(number) & 0x7FFFFFFF).equals(0x7F800000);
  };
  Value product = arith::MulFOp::create(e, value, scale);
  Int overflows = isInfinite(product) & !isInfinite(value);
  Value largest = e.bitcast(getBits(product) - 1, e.getF32Type());
  return arith::SelectOp::create(e, overflows, largest, product);
}

Values widenPair(Emitter &e, Int word, DType from) {
  if (from == DType::BF16)
    return {e.bitcast(word << 16, e.getF32Type()),
            e.bitcast(word & 0xFFFF0000, e.getF32Type())};
  return e.unpack(LLVM::FPExtOp::create(e, getPairType(e, DType::F32),
                                        e.bitcast(word, getPairType(e, from))));
}

Int roundPair(Emitter &e, ArrayRef<Value> values, DType to) {
  Value pair = LLVM::FPTruncOp::create(e, getPairType(e, to), e.pack(values));
  return e.wrap(e.bitcast(pair, e.getI32Type()));
}

namespace {

struct FloatLayout {
  int mantissaBits;
  int bias;
  bool hasNegativeZero;
};

} // namespace

static FloatLayout getLayout(DType type) {
  return withBitPatterns(type, []<typename Bits>(Bits) {
    return FloatLayout{Bits::mantissaBits, 127 - int(Bits::rebias >> 23),
                       Bits::hasNegativeZero};
  });
}

/// Moves the exponent and mantissa of e4m3 codes to those of the wider type,
/// and mends the bias by a product, which also normalises subnormals. That
/// would make a number of NaN, so the addend is NaN there, and else zero.
static Int widenByArithmetic(Emitter &e, Int word, int first, int second,
                             DType from, DType to) {
  FloatLayout narrow = getLayout(from), wide = getLayout(to);
  int shift = wide.mantissaBits - narrow.mantissaBits;
  Int extended =
      pick(e, word, {first, signOf | first, second, signOf | second});
  Int tiny = (extended << shift) & ((0x8000 | 0x7F << shift) * inBothHalves);
  Int factor = e.i32(((2 * wide.bias - narrow.bias) << wide.mantissaBits) *
                     inBothHalves);

  // The top bit of each byte says whether it is NaN: magnitude 0x7F, or in the
  // fnuz format the code 0x80.
  Int magnitudes = word & (0x7F * inAllBytes);
  Int isNaN = narrow.hasNegativeZero
                  ? magnitudes + inAllBytes
                  : word & ((magnitudes + 0x7F * inAllBytes) ^ -1);
  Int addend =
      pick(e, isNaN,
           {signOf | first, signOf | first, signOf | second, signOf | second});

  Type pair = getPairType(e, to);
  Value result =
      LLVM::FMAOp::create(e, e.bitcast(tiny, pair), e.bitcast(factor, pair),
                          e.bitcast(addend, pair));
  return e.wrap(e.bitcast(result, e.getI32Type()));
}

static Int widenE4M3Natively(Emitter &e, Int word, int first, int second) {
  if (second != first + 1) {
    word = pick(e, word, {0, 2, 1, 3});
    first *= 2;
  }
  Value halves = e.bitcast(word, VectorType::get(2, e.getI16Type()));
  Value codes =
      e.bitcast(e.unpack(halves)[first / 2], VectorType::get(2, e.getI8Type()));
  return e.target.widenE4M3(e, codes);
}

Int widenFp8Pair(Emitter &e, Int word, int first, int second, DType from,
                 DType to) {
  bool isNative = from == DType::E4M3 && e.target.chip.convertsE4M3;
  if (!isNative && (from == DType::E4M3 || from == DType::E4M3FNUZ))
    return widenByArithmetic(e, word, first, second, from, to);
  if (!isNative && from != DType::E5M2)
    refuseDType(from, "widen pairs of");
  // An e5m2 code is the upper byte of an fp16.
  Int halves = isNative ? widenE4M3Natively(e, word, first, second)
                        : pick(e, word, {firstHigh, first, firstHigh, second});
  if (to == DType::F16)
    return halves;
  if (to != DType::BF16)
    refuseDType(to, "widen fp8 to");
  // With so few bits of mantissa, an fp32's upper half is the whole value.
  Values wide = widenPair(e, halves, DType::F16);
  return e.target.permuteBytes(e, e.wrap(e.bitcast(wide[0], e.getI32Type())),
                               e.wrap(e.bitcast(wide[1], e.getI32Type())),
                               e.i32(0x7632));
}

} // namespace diecast::emit
