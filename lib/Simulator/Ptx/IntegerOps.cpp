// Integer arithmetic.

#include "Ptx/Lanewise.h"

#include <algorithm>

namespace diecast::simulator::ptx {

/// Twice as wide as T.
template <typename T>
using Wider = std::conditional_t<
    sizeof(T) == 8,
    std::conditional_t<std::is_signed_v<T>, __int128_t, __uint128_t>,
    std::conditional_t<
        sizeof(T) == 4,
        std::conditional_t<std::is_signed_v<T>, int64_t, uint64_t>,
        std::conditional_t<std::is_signed_v<T>, int32_t, uint32_t>>>;

template <typename T> static T multiplyHigh(T a, T b) {
  return Wider<T>(a) * b >> 8 * sizeof(T);
}

namespace {
enum Carry : uint8_t { CarryIn = 1, CarryOut = 2, Subtract = 4, High = 8 };
} // namespace

/// Computes part of a * b, plus or minus c, with the carry flag.
template <typename T>
static void runWithCarry(Warp &warp, const Instruction &instruction,
                         Mask mask) {
  using U = std::make_unsigned_t<T>;
  uint8_t variant = instruction.mode.variant;
  Lanes<uint32_t> carries;
  warp.set(instruction.rows[0], mask, [&](int lane) {
    T a = warp.get<T>(instruction.rows[1], lane),
      b = warp.get<T>(instruction.rows[2], lane);
    __uint128_t left =
        variant & High ? U(multiplyHigh(a, b)) : U(uint64_t(a) * uint64_t(b));
    __uint128_t right = warp.get<U>(instruction.rows[3], lane);
    right += variant & CarryIn ? warp.get<uint32_t>(carryRow, lane) & 1 : 0;
    __uint128_t result = variant & Subtract ? left - right : left + right;
    carries[lane] = result >> 8 * sizeof(T) & 1;
    return U(result);
  });
  if (variant & CarryOut)
    warp.setRow(carryRow, mask, carries);
}

static Handler decodeWithCarry(Decoder &d, Type type, bool takesCarry,
                               bool givesCarry) {
  std::string_view name = d.getName();
  d.mode.variant = (takesCarry ? CarryIn : 0) | (givesCarry ? CarryOut : 0) |
                   (name.starts_with("sub") ? Subtract : 0);
  d.addOperands(type, {type});
  if (name.starts_with("mad")) {
    d.mode.variant |= d.expectOneOf({"lo", "hi"}) ? High : 0;
    d.addSource(type);
  } else {
    d.addConstant(1);
  }
  d.addSource(type);
  return forInteger(d, type, []<typename T>(T) { return &runWithCarry<T>; });
}

static Handler decodeProduct(Decoder &d, Type type) {
  int part = d.expectOneOf({"lo", "hi", "wide"});
  Type result = type;
  if (part == 2)
    result.bits *= 2;
  d.addOperands(result, {type, type});
  if (d.getName() == "mad")
    d.addSource(result);
  else
    d.addConstant(0);
  if (part == 0)
    return forWidth(d, type, []<typename U>(U) {
      return lanewise([](U a, U b, U c) { return a * b + c; });
    });
  return forInteger(d, type, [&]<typename T>(T) -> Handler {
    using U = std::make_unsigned_t<T>;
    if (part == 1)
      return lanewise(
          [](T a, T b, U c) { return U(U(multiplyHigh(a, b)) + c); });
    if constexpr (sizeof(T) < 8)
      return lanewise(
          [](T a, T b, Wider<U> c) { return Wider<U>(Wider<T>(a) * b) + c; });
    d.refuse();
  });
}

/// Division by zero gives an unspecified value, and no trap.
template <typename T> static T divide(T a, T b) {
  if (b == 0)
    return T(-1);
  if (std::is_signed_v<T> && b == T(-1))
    return T(-uint64_t(a));
  // Doubles divide these exactly enough, and in vectors.
  if constexpr (sizeof(T) <= 4)
    return T(double(a) / double(b));
  return a / b;
}

Handler decodeInteger(Decoder &d) {
  std::string_view name = d.getName();
  constexpr std::array<std::string_view, 13> names{
      "add", "sub", "mul", "mad", "addc", "subc", "madc",
      "div", "rem", "min", "max", "abs",  "neg"};
  if (!std::ranges::count(names, name))
    return nullptr;
  Type type = d.takeType();
  if (!type.isInteger())
    d.refuse();
  bool takesCarry = name.ends_with('c');
  if (takesCarry || name == "add" || name == "sub" || name == "mad")
    if (bool givesCarry = d.take("cc"); givesCarry || takesCarry)
      return decodeWithCarry(d, type, takesCarry, givesCarry);
  if (name == "mul" || name == "mad")
    return decodeProduct(d, type);

  d.addOperands(type, {type});
  if (name == "neg")
    return forWidth(d, type, []<typename U>(U) {
      return lanewise([](U a) { return -a; });
    });
  if (name == "abs")
    return forInteger(d, type, []<typename T>(T) {
      return lanewise([](T a) { return a < 0 ? T(-uint64_t(a)) : a; });
    });
  d.addSource(type);
  if (name == "add" || name == "sub")
    return forWidth(d, type, [&]<typename U>(U) {
      return name == "add" ? lanewise([](U a, U b) { return a + b; })
                           : lanewise([](U a, U b) { return a - b; });
    });
  if (name == "min" || name == "max")
    d.mode.relu = d.take("relu");
  if (d.mode.relu)
    d.requireTarget(90);
  return forInteger(d, type, [&]<typename T>(T) {
    if (name == "div")
      return lanewise([](T a, T b) { return divide(a, b); });
    if (name == "rem")
      return lanewise(
          [](T a, T b) { return T(a - uint64_t(divide(a, b)) * b); });
    d.mode.variant = name == "max";
    return lanewise([](const Mode &m, T a, T b) {
      T chosen = (a < b) == bool(m.variant) ? b : a;
      return (m.relu & (chosen < 0)) ? T(0) : chosen;
    });
  });
}

} // namespace diecast::simulator::ptx
