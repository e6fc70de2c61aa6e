// Builds the text of messages.

#include "diecast/Support/Text.h"

#include <system_error>

namespace diecast {

std::string printShape(std::span<const int64_t> shape) {
  std::string text;
  for (int64_t extent : shape) {
    text += text.empty() ? "" : ", ";
    text += extent < 0 ? "?" : std::to_string(extent);
  }
  return "[" + text + "]";
}

std::string printNames(std::span<const std::string> names) {
  constexpr size_t limit = 8;
  if (names.empty())
    return "none";
  std::string text;
  for (size_t i = 0; i < std::min(names.size(), limit); ++i)
    text += concat(i ? ", '" : "'", names[i], "'");
  if (names.size() > limit)
    text += concat(" and ", names.size() - limit, " more");
  return text;
}

std::string printSystemError(int code) {
  return toLower(std::generic_category().message(code));
}

std::string toLower(std::string_view text) {
  std::string lower(text);
  for (char &c : lower)
    if (c >= 'A' && c <= 'Z')
      c += 'a' - 'A';
  return lower;
}

} // namespace diecast
