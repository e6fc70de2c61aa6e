// The names of PTX's types.

#include "Ptx/Types.h"

#include <unordered_map>

namespace diecast::simulator::ptx {

std::optional<Type> parseType(std::string_view name) {
  using enum Kind;
  static const std::unordered_map<std::string_view, Type> types = {
      {"pred", pred},
      {"b8", {Bits, 8}},
      {"b16", b16},
      {"b32", b32},
      {"b64", b64},
      {"u8", {Unsigned, 8}},
      {"u16", {Unsigned, 16}},
      {"u32", {Unsigned, 32}},
      {"u64", {Unsigned, 64}},
      {"s8", {Signed, 8}},
      {"s16", {Signed, 16}},
      {"s32", {Signed, 32}},
      {"s64", {Signed, 64}},
      {"f16", {F16, 16}},
      {"f16x2", {F16, 32, true}},
      {"bf16", {BF16, 16}},
      {"bf16x2", {BF16, 32, true}},
      {"tf32", {TF32, 32}},
      {"f32", f32},
      {"f64", {F64, 64}},
      {"e4m3x2", {E4M3, 16, true}},
      {"e5m2x2", {E5M2, 16, true}}};
  auto found = types.find(name);
  return found == types.end() ? std::nullopt : std::optional(found->second);
}

} // namespace diecast::simulator::ptx
