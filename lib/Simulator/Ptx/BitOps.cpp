// Logic, shifts and bit fields.

#include "Ptx/Lanewise.h"

#include <algorithm>

namespace diecast::simulator::ptx {

using U32 = uint32_t;
template <typename T> constexpr U32 widthOf = 8 * sizeof(T);

template <typename U> static U getLowBits(U32 count) {
  return count >= widthOf<U> ? U(-1) : U((U(1) << count) - 1);
}

template <typename T> static T shiftRight(T a, U32 count) {
  T shifted = a >> std::min(count, widthOf<T> - 1);
  return std::is_signed_v<T> || count < widthOf<T> ? shifted : 0;
}

template <typename U> static U shiftLeft(U a, U32 count) {
  return count < widthOf<U> ? a << count : 0;
}

template <typename T> static T extractField(T a, U32 start, U32 length) {
  using U = std::make_unsigned_t<T>;
  start &= 0xff;
  length &= 0xff;
  U field = shiftRight(a, start), kept = getLowBits<U>(length);
  bool isNegative =
      std::is_signed_v<T> && length && shiftRight(a, start + length - 1) & 1;
  return isNegative ? field | ~kept : field & kept;
}

static U32 permute(U32 a, U32 b, U32 selectors) {
  U32 result = 0;
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    U32 selector = selectors >> 4 * i;
    U32 byte = (selector & 4 ? b : a) >> 8 * (selector & 3) & 0xff;
    result |= (selector & 8 ? -(byte >> 7) & 0xff : byte) << 8 * i;
  }
  return result;
}

static U32 lookUp(const Mode &mode, U32 a, U32 b, U32 c) {
  U32 result = 0;
#pragma unroll
  for (int i = 0; i < 8; ++i)
    result |= (i & 4 ? a : ~a) & (i & 2 ? b : ~b) & (i & 1 ? c : ~c) &
              -U32(mode.variant >> i & 1);
  return result;
}

static Handler decodeLogic(Decoder &d) {
  std::string_view name = d.getName();
  Type type = d.takeType();
  d.addOperands(type, {type});
  if (name == "not")
    d.addConstant(type.kind == Kind::Predicate ? 1 : -1);
  else
    d.addSource(type);
  return forWidth(d, type, [&]<typename U>(U) {
    return name == "and"  ? lanewise([](U a, U b) { return a & b; })
           : name == "or" ? lanewise([](U a, U b) { return a | b; })
                          : lanewise([](U a, U b) { return a ^ b; });
  });
}

static Handler decodeFunnelShift(Decoder &d) {
  bool isRight = d.expectOneOf({"l", "r"});
  d.mode.sat = d.expectOneOf({"wrap", "clamp"});
  d.mode.variant = isRight;
  d.expect("b32");
  d.addOperands(b32, {b32, b32, b32});
  return lanewise([](const Mode &m, U32 low, U32 high, U32 count) {
    count = m.sat ? std::min(count, 32u) : count & 31;
    return U32((uint64_t(high) << 32 | low) >>
               (m.variant ? count : 32 - count));
  });
}

static Handler decodeCount(Decoder &d) {
  std::string_view name = d.getName();
  Type type = d.takeType();
  d.addOperands(b32, {type});
  d.mode.variant = name == "bfind" && d.take("shiftamt");
  return forInteger(d, type, [&]<typename T>(T) {
    using U = std::make_unsigned_t<T>;
    if (name == "popc")
      return lanewise([](U a) { return std::popcount(a); });
    if (name == "clz")
      return lanewise([](U a) { return std::countl_zero(a); });
    return lanewise([](const Mode &m, T a) {
      U32 zeros = std::countl_zero(U(a < 0 ? ~a : a));
      return zeros == widthOf<T> ? ~0u
             : m.variant         ? zeros
                                 : widthOf<T> - 1 - zeros;
    });
  });
}

Handler decodeBits(Decoder &d) {
  std::string_view name = d.getName();
  if (name == "and" || name == "or" || name == "xor" || name == "not")
    return decodeLogic(d);
  if (name == "shf")
    return decodeFunnelShift(d);
  if (name == "popc" || name == "clz" || name == "bfind")
    return decodeCount(d);
  if (name == "prmt" || name == "lop3") {
    d.expect("b32");
    d.addOperands(b32, {b32, b32, b32});
    if (name == "prmt")
      return lanewise([](U32 a, U32 b, U32 c) { return permute(a, b, c); });
    d.mode.variant = d.takeImmediate(0xff);
    return lanewise(
        [](const Mode &m, U32 a, U32 b, U32 c) { return lookUp(m, a, b, c); });
  }
  if (name != "shl" && name != "shr" && name != "bfe" && name != "bfi" &&
      name != "brev")
    return nullptr;

  Type type = d.takeType();
  d.addOperands(type, {type});
  if (name == "brev")
    return forWidth(d, type, []<typename U>(U) {
      return lanewise([](U a) {
        return U(__builtin_bitreverse64(a) >> (64 - widthOf<U>));
      });
    });
  if (name == "bfi")
    d.addSource(type);
  d.addSource(b32);
  if (name == "shl")
    return forWidth(d, type, []<typename U>(U) {
      return lanewise([](U a, U32 count) { return shiftLeft(a, count); });
    });
  if (name == "shr")
    return forInteger(d, type, []<typename T>(T) {
      return lanewise([](T a, U32 count) { return shiftRight(a, count); });
    });
  d.addSource(b32);
  if (name == "bfe")
    return forInteger(d, type, []<typename T>(T) {
      return lanewise([](T a, U32 start, U32 length) {
        return extractField(a, start, length);
      });
    });
  return forWidth(d, type, []<typename U>(U) {
    return lanewise([](U field, U into, U32 start, U32 length) {
      U place = shiftLeft(getLowBits<U>(length & 0xff), start & 0xff);
      return (into & ~place) | (shiftLeft(field, start & 0xff) & place);
    });
  });
}

} // namespace diecast::simulator::ptx
