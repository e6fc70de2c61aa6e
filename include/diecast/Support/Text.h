// Builds the text of messages.

#ifndef DIECAST_SUPPORT_TEXT_H
#define DIECAST_SUPPORT_TEXT_H

#include <cstdint>
#include <span>
#include <sstream>
#include <string>

namespace diecast {

/// Prints the pieces one after another. Paths need `.string()`, or they are
/// quoted.
template <typename... Pieces> std::string concat(const Pieces &...pieces) {
  std::ostringstream stream;
  (stream << ... << pieces);
  return stream.str();
}

/// `[2, ?, 3]`: a negative extent is a dynamic one.
std::string printShape(std::span<const int64_t> shape);

/// `'a', 'b'`, or `none`. A long list is cut short, with a count.
std::string printNames(std::span<const std::string> names);

/// The system's description of an `errno` value, in lower case.
std::string printSystemError(int code);

/// Changes ASCII letters only, whatever the locale.
std::string toLower(std::string_view text);

} // namespace diecast

#endif // DIECAST_SUPPORT_TEXT_H
