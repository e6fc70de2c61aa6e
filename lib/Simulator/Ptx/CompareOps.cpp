// Comparisons.

#include "Ptx/Floats.h"
#include "Ptx/Lanewise.h"

namespace diecast::simulator::ptx {
namespace {

/// A comparison is the set of relations for which it holds.
enum Relation : uint8_t { Less = 1, Equal = 2, Greater = 4, Unordered = 8 };

/// The mode's variant has the comparison in its low half. Its high half is the
/// truth table that combines the outcome with a predicate.
constexpr int tableShift = 4;

} // namespace

template <typename T> static uint32_t relate(T a, T b) {
  return a < b ? Less : a == b ? Equal : a > b ? Greater : Unordered;
}

template <typename T>
static uint32_t compare(const Mode &mode, const Warp &warp, Row a, Row b,
                        int lane, int shift) {
  if constexpr (std::is_integral_v<T>) {
    return relate(warp.get<T>(a, lane), warp.get<T>(b, lane));
  } else if constexpr (std::is_floating_point_v<T>) {
    return relate(flush(mode, warp.get<T>(a, lane)),
                  flush(mode, warp.get<T>(b, lane)));
  } else {
    auto get = [&](Row row) {
      return T::widen(T::flush(mode, warp.get<uint32_t>(row, lane) >> shift));
    };
    return relate(get(a), get(b));
  }
}

/// The rows are two destinations, two sources and a predicate. The immediate is
/// the value for true.
template <typename T>
static void runComparison(Warp &warp, const Instruction &instruction,
                          Mask mask) {
  Mode mode = instruction.mode;
  auto [first, second, a, b, other, unused] = instruction.rows;
  bool isPair = mode.sourceType.isPair;
  std::array<Lanes<uint32_t>, 2> results;
  for (int i = 0; i < (second || isPair ? 2 : 1); ++i) {
    uint32_t relations = i && !isPair ? ~mode.variant : mode.variant;
    for (int lane = 0; lane < warpSize; ++lane) {
      bool holds =
          compare<T>(mode, warp, a, b, lane, isPair ? 16 * i : 0) & relations;
      uint32_t entry =
          2 * holds + ((warp.get<uint32_t>(other, lane) & 1) ^ mode.negate);
      results[i][lane] = -(uint32_t(mode.variant) >> (tableShift + entry) & 1) &
                         instruction.immediate;
    }
  }
  if (isPair && mode.type.kind != Kind::Predicate)
    for (int lane = 0; lane < warpSize; ++lane)
      results[0][lane] = (results[0][lane] & 0xffff) | results[1][lane] << 16;
  warp.setRow(first, mask, results[0]);
  if (second)
    warp.setRow(second, mask, results[1]);
}

static uint8_t takeRelations(Decoder &d, Type type) {
  // In the order of their sets.
  if (auto found = d.takeOneOf({"lt", "eq", "le", "gt", "ne", "ge"}))
    return *found + 1;
  if (type.isFloat())
    return 7 + d.expectOneOf(
                   {"num", "nan", "ltu", "equ", "leu", "gtu", "neu", "geu"});
  constexpr std::array<uint8_t, 4> sets{Less, Less | Equal, Greater,
                                        Greater | Equal};
  return sets[d.expectOneOf({"lo", "ls", "hi", "hs"})];
}

static uint32_t getTrue(Type type) {
  switch (type.kind) {
  case Kind::Predicate:
    return 1;
  case Kind::F32:
    return std::bit_cast<uint32_t>(1.0f);
  case Kind::F16:
    return F16::narrow(1, {});
  case Kind::BF16:
    return BF16::narrow(1, {});
  default:
    return ~0u;
  }
}

template <typename T> static Handler getClassTest() {
  return lanewise([](const Mode &m, T a) {
    int kind = std::fpclassify(a);
    // PTX counts zero as normal.
    std::array outcomes{std::isfinite(a),
                        std::isinf(a),
                        !std::isnan(a),
                        std::isnan(a),
                        kind == FP_NORMAL || kind == FP_ZERO,
                        kind == FP_SUBNORMAL};
    return outcomes[m.variant];
  });
}

Handler decodeComparison(Decoder &d) {
  std::string_view name = d.getName();
  if (name == "testp") {
    d.mode.variant = d.expectOneOf(
        {"finite", "infinite", "number", "notanumber", "normal", "subnormal"});
    bool isDouble = d.expectOneOf({"f32", "f64"});
    d.addOperands(pred, {isDouble ? b64 : f32});
    return isDouble ? getClassTest<double>() : getClassTest<float>();
  }
  if (name != "setp" && name != "set")
    return nullptr;
  Type result = d.mode.type = name == "set" ? d.takeType() : pred;
  Type type = d.mode.sourceType = d.takeType();
  std::optional<int> combination = d.takeOneOf({"and", "or", "xor"});
  constexpr std::array tables{0b1000, 0b1110, 0b0110};
  d.mode.variant = takeRelations(d, type) | tables[combination.value_or(0)]
                                                << tableShift;
  d.mode.ftz = type.isFloat() && d.take("ftz");
  d.instruction.immediate = getTrue(result);
  d.addDestinationPair(result);
  d.addSource(type);
  d.addSource(type);
  if (combination) {
    d.mode.negate = d.peek().isNegated;
    d.addSource(pred);
  } else {
    d.addConstant(1);
  }
  if (type.kind == Kind::BF16 || result.kind == Kind::BF16)
    d.requireTarget(90);
  switch (type.kind) {
  case Kind::F16:
    return runComparison<F16>;
  case Kind::BF16:
    return runComparison<BF16>;
  case Kind::F32:
    return runComparison<float>;
  case Kind::F64:
    return runComparison<double>;
  default:
    return forInteger(d, type, []<typename T>(T) { return &runComparison<T>; });
  }
}

} // namespace diecast::simulator::ptx
