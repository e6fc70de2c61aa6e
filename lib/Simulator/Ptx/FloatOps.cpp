// Floating-point arithmetic.

#include "Ptx/Floats.h"
#include "Ptx/Lanewise.h"

#include <cfenv>

namespace diecast::simulator::ptx {

static void runRounded(Warp &warp, const Instruction &instruction, Mask mask) {
  constexpr std::array modes{FE_TONEAREST, FE_TOWARDZERO, FE_DOWNWARD,
                             FE_UPWARD};
  std::fesetround(modes[size_t(instruction.mode.rounding)]);
  instruction.rounded(warp, instruction, mask);
  std::fesetround(FE_TONEAREST);
}

Handler withRounding(Decoder &d, Handler handler) {
  if (d.mode.rounding == Rounding::Nearest)
    return handler;
  d.instruction.rounded = handler;
  return runRounded;
}

/// a * b + c for a product that is exact, rounded to odd so that rounding it
/// again to a narrow format gives the right result.
static double fuseToOdd(double a, double b, double c) {
  double product = a * b, sum = product + c, part = sum - product;
  double error = (product - (sum - part)) + (c - part);
  auto bits = std::bit_cast<uint64_t>(sum);
  uint64_t odd = (bits - ((error < 0) != (sum < 0))) | 1;
  return std::bit_cast<double>(std::abs(error) > 0 ? odd : bits);
}

template <typename T> static T pick(bool isMax, bool keepsNaN, T a, T b) {
  bool isLess = (a < b) | ((a == b) & std::signbit(a));
  T chosen = isLess != isMax ? a : b;
  chosen = std::isnan(a) ? b : std::isnan(b) ? a : chosen;
  return (keepsNaN & std::isunordered(a, b)) ? a + b : chosen;
}

namespace {

/// `Op` takes the mode and the sources, as floats or doubles.
template <typename Op, typename... Codes> struct Family {
  template <typename T, typename> using Same = T;

  template <typename T> static Handler getWide(const Mode &mode) {
    static constexpr auto general = [](const Mode &m, Same<T, Codes>... x) {
      return finishResult(m, T(Op()(m, flush(m, x)...)));
    };
    if (mode.ftz || mode.sat)
      return lanewise(general);
    return lanewise([](const Mode &m, Same<T, Codes>... x) {
      [[clang::always_inline]] return general({.variant = m.variant}, x...);
    });
  }

  /// Doubles hold enough that rounding twice does no harm. A lone value is
  /// treated as a pair, as upper bits are unspecified.
  template <typename Half> static Handler getHalf(Half) {
    return lanewise([](const Mode &m, Codes... x) {
      uint32_t pair = 0;
#pragma unroll
      for (int shift : {0, 16}) {
        double exact =
            Op()(m, double(Half::widen(Half::flush(m, x >> shift)))...);
        pair |= Half::flush(m, Half::narrow(clampResult(m, exact), {}))
                << shift;
      }
      return pair;
    });
  }
};

enum Formats : uint8_t {
  Single = 1,
  Double = 2,
  Halves = 4,
  Wide = 3,
  Every = 7
};

} // namespace

template <int Arity, Formats Allowed, typename Op>
static Handler decodeAs(Decoder &d, Op) {
  using U = uint32_t;
  using Handlers = std::conditional_t<
      Arity == 1, Family<Op, U>,
      std::conditional_t<Arity == 2, Family<Op, U, U>, Family<Op, U, U, U>>>;
  Type type = d.mode.type;
  d.addDestination(type);
  for (int i = 0; i < Arity; ++i)
    d.addSource(type);
  if constexpr (Allowed & Single)
    if (type.kind == Kind::F32)
      return withRounding(d, Handlers::template getWide<float>(d.mode));
  if constexpr (Allowed & Double)
    if (type.kind == Kind::F64)
      return withRounding(d, Handlers::template getWide<double>(d.mode));
  if constexpr (Allowed & Halves)
    if (type.isHalf() && d.mode.rounding == Rounding::Nearest)
      return type.kind == Kind::F16 ? Handlers::getHalf(F16{})
                                    : Handlers::getHalf(BF16{});
  d.refuse();
}

static bool takeRounding(Decoder &d) {
  std::optional<int> rounding = d.takeOneOf({"rn", "rz", "rm", "rp"});
  d.mode.rounding = Rounding(rounding.value_or(0));
  return rounding.has_value();
}

using M = const Mode &;

static Handler decodeArithmetic(Decoder &d) {
  std::string_view name = d.getName();
  bool isRounded = takeRounding(d);
  d.mode.sat = d.take("sat");
  if (name == "fma" || name == "mad") {
    if (!isRounded)
      d.refuse();
    if (!d.mode.type.isHalf())
      return decodeAs<3, Wide>(
          d, [](M, auto a, auto b, auto c) { return std::fma(a, b, c); });
    d.mode.relu = d.take("relu");
    return decodeAs<3, Halves>(
        d, [](M, double a, double b, double c) { return fuseToOdd(a, b, c); });
  }
  if (d.mode.type.kind == Kind::BF16)
    d.requireTarget(90);
  if (name == "mul")
    return decodeAs<2, Every>(d, [](M, auto a, auto b) { return a * b; });
  if (name == "add")
    return decodeAs<2, Every>(d, [](M, auto a, auto b) { return a + b; });
  return decodeAs<2, Every>(d, [](M, auto a, auto b) { return a - b; });
}

/// The approximate instructions give the host's result, which is closer.
static Handler decodeFunction(Decoder &d) {
  std::string_view name = d.getName();
  bool isApproximate = d.take("approx") || (name == "div" && d.take("full"));
  if (!isApproximate &&
      !((name == "div" || name == "rcp" || name == "sqrt") && takeRounding(d)))
    d.refuse();
  if (d.mode.type.kind == Kind::BF16)
    d.requireTarget(90);
  if (name == "div")
    return decodeAs<2, Wide>(d, [](M, auto a, auto b) { return a / b; });
  if (name == "rcp")
    return decodeAs<1, Wide>(d, [](M, auto a) { return 1 / a; });
  if (name == "sqrt")
    return decodeAs<1, Wide>(d, [](M, auto a) { return std::sqrt(a); });
  if (name == "rsqrt")
    return decodeAs<1, Wide>(d, [](M, double a) { return 1 / std::sqrt(a); });
  if (name == "sin")
    return decodeAs<1, Single>(d, [](M, float a) { return std::sin(a); });
  if (name == "cos")
    return decodeAs<1, Single>(d, [](M, float a) { return std::cos(a); });
  if (name == "lg2")
    return decodeAs<1, Single>(d, [](M, float a) { return std::log2(a); });
  constexpr auto narrow = Formats(Single | Halves);
  if (name == "ex2")
    return decodeAs<1, narrow>(d, [](M, auto a) { return std::exp2(a); });
  return decodeAs<1, narrow>(d, [](M, auto a) { return std::tanh(a); });
}

static Handler decodeSign(Decoder &d) {
  std::string_view name = d.getName();
  if (name == "neg")
    return decodeAs<1, Every>(d, [](M, auto a) { return -a; });
  if (name == "abs")
    return decodeAs<1, Every>(d, [](M, auto a) { return std::abs(a); });
  if (name == "copysign")
    return decodeAs<2, Wide>(
        d, [](M, auto a, auto b) { return std::copysign(b, a); });
  d.mode.variant = (name == "max") | d.take("NaN") << 1;
  return decodeAs<2, Every>(d, [](M m, auto a, auto b) {
    return pick(m.variant & 1, m.variant & 2, a, b);
  });
}

/// Applies `Op` to each half of 64-bit registers.
template <typename Op, typename... Pairs>
static Handler decodePairsAs(Decoder &d) {
  d.addDestination(b64);
  for (size_t i = 0; i < sizeof...(Pairs); ++i)
    d.addSource(b64);
  return withRounding(
      d, lanewise([](M m, Pairs... x) {
        uint64_t pair = 0;
        for (int shift : {0, 32}) {
          float value =
              Op()(flush(m, std::bit_cast<float>(uint32_t(x >> shift)))...);
          pair |= uint64_t(std::bit_cast<uint32_t>(finishResult(m, value)))
                  << shift;
        }
        return pair;
      }));
}

/// Only these four instructions take the type f32x2.
static Handler decodePairs(Decoder &d) {
  using U = uint64_t;
  using Fuse =
      decltype([](float a, float b, float c) { return std::fma(a, b, c); });
  d.requireTarget(100);
  bool isRounded = takeRounding(d);
  d.mode.ftz = d.take("ftz");
  std::string_view name = d.getName();
  if (name == "add")
    return decodePairsAs<std::plus<>, U, U>(d);
  if (name == "sub")
    return decodePairsAs<std::minus<>, U, U>(d);
  if (name == "mul")
    return decodePairsAs<std::multiplies<>, U, U>(d);
  if (name != "fma" || !isRounded)
    d.refuse();
  return decodePairsAs<Fuse, U, U, U>(d);
}

Handler decodeFloat(Decoder &d) {
  if (d.take("f32x2"))
    return decodePairs(d);
  std::optional<Type> type = d.peekType();
  if (!type || !type->isFloat())
    return nullptr;
  auto isOneOf = [&](std::initializer_list<std::string_view> names) {
    return std::ranges::count(names, d.getName());
  };
  Handler (*decode)(Decoder &) = nullptr;
  if (isOneOf({"add", "sub", "mul", "fma", "mad"}))
    decode = decodeArithmetic;
  else if (isOneOf({"div", "rcp", "sqrt", "rsqrt", "sin", "cos", "lg2", "ex2",
                    "tanh"}))
    decode = decodeFunction;
  else if (isOneOf({"neg", "abs", "copysign", "min", "max"}))
    decode = decodeSign;
  else
    return nullptr;
  d.mode.type = d.takeType();
  d.mode.ftz = d.take("ftz");
  if (type->kind == Kind::BF16)
    d.requireTarget(80);
  return decode(d);
}

} // namespace diecast::simulator::ptx
