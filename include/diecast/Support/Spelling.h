// Suggests what a misspelt name was meant to be.

#ifndef DIECAST_SUPPORT_SPELLING_H
#define DIECAST_SUPPORT_SPELLING_H

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace diecast {

/// The candidate that takes the fewest edits to reach from `word`, however far
/// it is; of several, the first. Letter case is free, and swapping neighbours
/// is one edit. Empty only if there are no candidates.
std::optional<std::string>
findNearest(std::string_view word, const std::vector<std::string> &candidates);

} // namespace diecast

#endif // DIECAST_SUPPORT_SPELLING_H
