// The cvt instruction.

#include "Ptx/Floats.h"
#include "Ptx/Lanewise.h"

namespace diecast::simulator::ptx {

using M = const Mode &;

namespace {
/// The mode's variant.
enum Option : uint8_t { Finite = 1, Integral = 2 };
} // namespace

/// What a register holds for the format F.
template <typename F>
using Held = std::conditional_t<std::is_floating_point_v<F>, F, uint32_t>;

template <typename F> static double toDouble(M m, Held<F> value) {
  if constexpr (std::is_floating_point_v<F>)
    return flush(m, value);
  else
    return F::widen(value);
}

template <typename F> static Held<F> fromDouble(M m, double value) {
  if constexpr (std::is_floating_point_v<F>)
    return finishResult(m, F(value));
  else
    return F::narrow(clampResult(m, value), m, m.variant & Finite);
}

static Handler forFloat(Decoder &d, Type type, const auto &select) {
  switch (type.kind) {
  case Kind::F16:
    return select(F16());
  case Kind::BF16:
    return select(BF16());
  case Kind::F32:
    return select(float{});
  case Kind::F64:
    return select(double{});
  default:
    d.refuse();
  }
}

/// Calls `select` with the unsigned types that hold the source and the result.
static Handler forWidths(Type from, bool isWide, const auto &select) {
  if (from.bits == 64)
    return isWide ? select(uint64_t{}, uint64_t{})
                  : select(uint64_t{}, uint32_t{});
  return isWide ? select(uint32_t{}, uint64_t{})
                : select(uint32_t{}, uint32_t{});
}

static uint64_t getLargest(Type type) {
  return UINT64_MAX >> (64 - type.bits + type.isSigned());
}
static int64_t getLeast(Type type) {
  return type.isSigned() ? ~getLargest(type) : 0;
}

static Handler decodeBetweenIntegers(Decoder &d, bool isWide) {
  return forWidths(
      d.mode.sourceType, isWide, [&]<typename S, typename R>(S, R) {
        if (!d.mode.sat)
          return lanewise([](M m, S a) {
            return R(extend(extend(a, m.sourceType), m.type));
          });
        return lanewise([](M m, S a) {
          uint64_t value = extend(a, m.sourceType);
          return m.sourceType.isSigned() && int64_t(value) < 0
                     ? R(std::max(int64_t(value), getLeast(m.type)))
                     : R(std::min(value, getLargest(m.type)));
        });
      });
}

static uint64_t toInteger(M m, double value) {
  if (std::isnan(value))
    return m.sourceType.bits == 64 || m.type.bits == 64
               ? extend(uint64_t(1) << (m.type.bits - 1), m.type)
               : 0;
  value = std::nearbyint(value);
  // The limit is a power of two, so that no rounding mode moves it.
  if (value >= 4 * double(int64_t(getLargest(m.type) / 4 + 1)))
    return getLargest(m.type);
  if (value <= double(getLeast(m.type)))
    return getLeast(m.type);
  return value < 0 ? uint64_t(int64_t(value)) : uint64_t(value);
}

/// Exact, or rounded to odd for a later rounding to fewer bits.
static double fromInteger(M m, uint64_t value) {
  bool isNegative = m.sourceType.isSigned() && int64_t(value) < 0;
  uint64_t magnitude = isNegative ? -value : value;
  if (m.type.kind != Kind::F64 && magnitude >> 53)
    magnitude =
        (magnitude & ~uint64_t(0x7ff)) | (magnitude & 0x7ff ? 0x800 : 0);
  double high = double(uint32_t(magnitude >> 32)) * 0x1p32,
         low = uint32_t(magnitude);
  return isNegative ? -high - low : high + low;
}

/// Rounds to nearest, with ties away from zero.
static uint32_t toTF32(uint32_t bits) {
  return std::isnan(std::bit_cast<float>(bits)) ? 0x7fffe000
                                                : (bits + 0x1000) & 0xffffe000;
}

template <typename To> static Handler decodeToPair(Decoder &d) {
  if (d.mode.sourceType.kind == Kind::F32) {
    d.addSource(f32);
    return lanewise([](M m, float high, float low) {
      return fromDouble<To>(m, high) << To::bits | fromDouble<To>(m, low);
    });
  }
  auto convert = []<typename From>(From) {
    return lanewise([](M m, uint32_t pair) {
      return fromDouble<To>(m, From::widen(pair >> From::bits)) << To::bits |
             fromDouble<To>(m, From::widen(pair));
    });
  };
  Type from = d.mode.sourceType;
  if constexpr (To::bits == 8)
    if (from.isPair && from.kind == Kind::F16)
      return convert(F16());
  if constexpr (std::is_same_v<To, F16>)
    if (from.kind == Kind::E4M3 || from.kind == Kind::E5M2)
      return from.kind == Kind::E4M3 ? convert(E4M3()) : convert(E5M2());
  d.refuse();
}

static Handler decodePairs(Decoder &d) {
  Type to = d.mode.type;
  d.requireTarget(to.bits == 16 || d.mode.sourceType.bits == 16 ? 89 : 80);
  if (!to.isPair || (to.bits == 16 && !(d.mode.variant & Finite)))
    d.refuse();
  return to.kind == Kind::F16    ? decodeToPair<F16>(d)
         : to.kind == Kind::BF16 ? decodeToPair<BF16>(d)
         : to.kind == Kind::E4M3 ? decodeToPair<E4M3>(d)
                                 : decodeToPair<E5M2>(d);
}

static Handler decodeScalars(Decoder &d, bool isWide) {
  Type to = d.mode.type, from = d.mode.sourceType;
  if (to.kind == Kind::BF16 || from.kind == Kind::BF16)
    d.requireTarget(to.kind == Kind::F32 || from.kind == Kind::F32 ? 80 : 90);
  if (to.isInteger() && from.isInteger())
    return decodeBetweenIntegers(d, isWide);
  if (from.isInteger())
    return forFloat(d, to, [&]<typename To>(To) {
      auto convert = []<typename S>(S) {
        return lanewise([](M m, S a) {
          return fromDouble<To>(m, fromInteger(m, extend(a, m.sourceType)));
        });
      };
      return from.bits == 64 ? convert(uint64_t{}) : convert(uint32_t{});
    });
  return forFloat(d, from, [&]<typename From>(From) {
    using S = Held<From>;
    if (to.isInteger())
      return isWide ? lanewise([](M m, S a) {
        return toInteger(m, toDouble<From>(m, a));
      })
                    : lanewise([](M m, S a) {
                        return uint32_t(toInteger(m, toDouble<From>(m, a)));
                      });
    if (d.mode.variant & Integral)
      return lanewise([](M m, S a) {
        return fromDouble<From>(m, std::nearbyint(toDouble<From>(m, a)));
      });
    return forFloat(d, to, []<typename To>(To) {
      return lanewise(
          [](M m, S a) { return fromDouble<To>(m, toDouble<From>(m, a)); });
    });
  });
}

Handler decodeConversion(Decoder &d) {
  if (d.getName() != "cvt")
    return nullptr;
  Type to = d.mode.type = d.takeType();
  Type from = d.mode.sourceType = d.takeType();
  // An integer is extended to fill its register.
  bool isWide = d.isWideRegister(d.peek());
  d.addOperands(to, {from});
  if (to.kind == Kind::TF32 && from.kind == Kind::F32) {
    d.requireTarget(80);
    d.expect("rna");
    return lanewise([](uint32_t a) { return toTF32(a); });
  }
  std::optional<int> rounding;
  if (from.isFloat() && (to.isInteger() || to.kind == from.kind)) {
    rounding = d.takeOneOf({"rni", "rzi", "rmi", "rpi"});
    d.mode.variant = rounding ? Integral : 0;
  } else if (to.isFloat()) {
    rounding = d.takeOneOf({"rn", "rz", "rm", "rp"});
  }
  if (!rounding &&
      (to.isFloat() != from.isFloat() || (to.isFloat() && to.bits < from.bits)))
    d.fail("expected a rounding modifier");
  d.mode.rounding = Rounding(rounding.value_or(0));
  d.mode.ftz = d.take("ftz");
  d.mode.sat = d.take("sat");
  if (to.isFloat() && to.kind < Kind::TF32) {
    d.mode.relu = d.take("relu");
    d.mode.variant |= d.take("satfinite") ? Finite : 0;
  }
  return withRounding(d, to.isPair || from.isPair ? decodePairs(d)
                                                  : decodeScalars(d, isWide));
}

} // namespace diecast::simulator::ptx
