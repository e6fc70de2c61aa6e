// Reads the names of dtypes, and gives their ranges.

#include "diecast/Numerics/DType.h"

#include "diecast/Numerics/BitPatterns.h"
#include "diecast/Support/Error.h"
#include "diecast/Support/Text.h"

#include <algorithm>

namespace diecast {

static_assert(std::ranges::all_of(dtypeRows,
                                  [](const DTypeRow &row) {
                                    return &row == &getRow(row.type);
                                  }),
              "the rows are in the order of DType");

void refuseDType(DType type, const char *action) {
  throw Error(concat("Diecast cannot ", action, " ", getName(type)));
}

static std::string normalize(std::string_view text) {
  std::string word = toLower(text);
  for (std::string_view prefix : {"torch.", "jnp.", "np."})
    if (word.starts_with(prefix))
      word.erase(0, prefix.size());
  std::erase(word, '_');
  return word;
}

std::optional<DType> parseDType(std::string_view text) {
  std::string word = normalize(text);
  if (word.empty() || word.find(' ') != std::string::npos)
    return std::nullopt;
  for (const DTypeRow &row : dtypeRows) {
    if (row.bits < 8 || row.kind == DTypeRow::Kind::Exponent)
      continue;
    std::string names = " " + normalize(row.name) + " " + row.spellings + " ";
    if (names.find(" " + word + " ") != std::string::npos)
      return row.type;
  }
  return std::nullopt;
}

float getMaxFinite(DType type) {
  return withBitPatterns(type, [](auto bits) { return asFloat(bits.maxBits); });
}

} // namespace diecast
