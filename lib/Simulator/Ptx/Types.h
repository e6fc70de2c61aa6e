// PTX's types and state spaces.

#ifndef DIECAST_LIB_SIMULATOR_PTX_TYPES_H
#define DIECAST_LIB_SIMULATOR_PTX_TYPES_H

#include <cstdint>
#include <optional>
#include <string_view>

namespace diecast::simulator::ptx {

enum class Kind : uint8_t {
  Predicate,
  Bits,
  Unsigned,
  Signed,
  E4M3,
  E5M2,
  F16,
  BF16,
  TF32,
  F32,
  F64,
};

struct Type {
  Kind kind = Kind::Bits;
  /// Of both values, if it is a pair.
  uint8_t bits = 32;
  bool isPair = false;

  bool isFloat() const { return kind >= Kind::E4M3; }
  bool isInteger() const { return kind != Kind::Predicate && !isFloat(); }
  bool isHalf() const { return kind == Kind::F16 || kind == Kind::BF16; }
  bool isSigned() const { return kind == Kind::Signed; }
  unsigned getBytes() const { return bits / 8; }
};

inline constexpr Type pred{Kind::Predicate, 1};
inline constexpr Type b16{Kind::Bits, 16};
inline constexpr Type b32{Kind::Bits, 32};
inline constexpr Type b64{Kind::Bits, 64};
inline constexpr Type f32{Kind::F32, 32};

enum class Space : uint8_t { Generic, Global, Shared, Local, Parameter };

/// Where a space lies among generic addresses: its number is their top byte.
/// Global addresses are generic as they stand.
constexpr uint64_t getWindow(Space space) {
  return space == Space::Global ? 0 : uint64_t(space) << 56;
}

constexpr Space getSpaceOf(uint64_t generic) {
  auto space = Space(generic >> 56);
  return space >= Space::Shared && space <= Space::Parameter ? space
                                                             : Space::Global;
}

/// The name has no leading dot.
std::optional<Type> parseType(std::string_view name);

} // namespace diecast::simulator::ptx

#endif // DIECAST_LIB_SIMULATOR_PTX_TYPES_H
