// The names, widths and ranges of element types.

#include "diecast/Numerics/DType.h"

#include "diecast/Numerics/FloatBits.h"
#include "diecast/Support/Text.h"

#include <array>

namespace diecast {
namespace {

struct Description {
  std::string_view name;
  int64_t byteWidth;
  /// Other spellings, in lower case and without underscores.
  std::array<std::string_view, 6> spellings;
};

/// In the order of DType.
constexpr Description descriptions[] = {
    {"fp32", 4, {"f32", "float32", "float", "single"}},
    {"bf16", 2, {"bfloat16"}},
    {"fp16", 2, {"f16", "float16", "half"}},
    {"fp8_e4m3",
     1,
     {"fp8e4m3fn", "float8e4m3fn", "f8e4m3fn", "f8e4m3", "e4m3", "e4m3fn"}},
    {"fp8_e5m2", 1, {"float8e5m2", "f8e5m2", "e5m2"}},
    {"fp8_e4m3fnuz", 1, {"float8e4m3fnuz", "f8e4m3fnuz", "e4m3fnuz"}},
    {"fp64", 8, {"f64", "float64", "double"}},
    {"int64", 8, {"i64", "long"}},
    {"int32", 4, {"i32", "int"}},
    {"int16", 2, {"i16", "short"}},
    {"int8", 1, {"i8"}},
    {"bool", 1, {"i1"}},
};

std::string normalize(std::string_view text) {
  std::string word = toLower(text);
  for (std::string_view prefix : {"torch.", "jnp.", "np."})
    if (word.starts_with(prefix))
      word.erase(0, prefix.size());
  std::erase(word, '_');
  return word;
}

} // namespace

std::string_view getName(DType type) {
  return descriptions[static_cast<size_t>(type)].name;
}

std::optional<DType> parseDType(std::string_view text) {
  std::string word = normalize(text);
  if (word.empty())
    return std::nullopt;
  for (const Description &entry : descriptions)
    if (word == normalize(entry.name) ||
        std::count(entry.spellings.begin(), entry.spellings.end(), word))
      return static_cast<DType>(&entry - descriptions);
  return std::nullopt;
}

int64_t getByteWidth(DType type) {
  return descriptions[static_cast<size_t>(type)].byteWidth;
}

float getMaxFinite(DType type) {
  return withFloatBits(
      type, [](auto bits) { return std::bit_cast<float>(bits.maxBits); });
}

float decodeBits(DType type, uint32_t bits) {
  return withFloatBits(type, [&](auto format) { return format.decode(bits); });
}

} // namespace diecast
