// Suggests what a misspelt name was meant to be.

#include "diecast/Support/Spelling.h"

#include "diecast/Support/Text.h"

#include <algorithm>
#include <numeric>

namespace diecast {

static size_t countEdits(std::string_view from, std::string_view to) {
  std::vector<size_t> older(to.size() + 1), last(older), row(older);
  std::iota(last.begin(), last.end(), 0);
  for (size_t i = 1; i <= from.size(); ++i) {
    row[0] = i;
    for (size_t j = 1; j <= to.size(); ++j) {
      row[j] = std::min({last[j] + 1, row[j - 1] + 1,
                         last[j - 1] + (from[i - 1] != to[j - 1])});
      if (i > 1 && j > 1 && from[i - 1] == to[j - 2] &&
          from[i - 2] == to[j - 1])
        row[j] = std::min(row[j], older[j - 2] + 1);
    }
    older.swap(last);
    last.swap(row);
  }
  return last.back();
}

std::optional<std::string>
findNearest(std::string_view word, const std::vector<std::string> &candidates) {
  // The cost is quadratic, and a file can hold a name of any length.
  constexpr size_t longest = 512;
  std::string lower = toLower(word.substr(0, longest));
  std::optional<std::string> nearest;
  size_t fewest = SIZE_MAX;
  for (std::string_view candidate : candidates) {
    size_t edits = countEdits(lower, toLower(candidate.substr(0, longest)));
    if (edits < fewest) {
      fewest = edits;
      nearest = candidate;
    }
  }
  return nearest;
}

} // namespace diecast
