// Parses and prints the JSON inside files that cannot be trusted.

#ifndef DIECAST_SUPPORT_JSON_H
#define DIECAST_SUPPORT_JSON_H

#include <nlohmann/json.hpp>

#include <filesystem>

namespace diecast {

using Json = nlohmann::json;

/// Throws Error with a cause but no place, for bad syntax, a repeated key,
/// nesting deep enough to exhaust the stack of code that walks the result, a
/// list or object with more than `widest` members, or more than 16 times that
/// many in all. Limits are checked first, at about the speed of reading.
Json parseJson(std::string_view text, int64_t widest = INT32_MAX);

/// Throws Error, also for a file that is too large or is no JSON at first
/// sight.
std::string readJsonText(const std::filesystem::path &path, int64_t maxBytes);

/// Python writes NaN and Infinity, which JSON lacks. The first function turns
/// them into strings, and the second turns those back in printed JSON.
std::string quoteNonFinite(std::string_view text);
std::string unquoteNonFinite(std::string text);

/// Sorts keys, and replaces bytes that are not UTF-8.
std::string printJson(const Json &value);

/// Empty unless `value` is a whole number that fits.
std::optional<int64_t> getInteger(const Json &value);

} // namespace diecast

#endif // DIECAST_SUPPORT_JSON_H
