// Parses and prints the JSON inside files that cannot be trusted.

#ifndef DIECAST_LIB_SUPPORT_JSON_H
#define DIECAST_LIB_SUPPORT_JSON_H

#include <nlohmann/json.hpp>

namespace diecast {

using Json = nlohmann::json;

/// Throws Error with a cause but no place, for bad syntax, a repeated key, or
/// nesting deep enough to exhaust the stack of code that walks the result.
Json parseJson(std::string_view text);

/// Sorts keys, and replaces bytes that are not UTF-8.
std::string printJson(const Json &value);

/// Empty unless `value` is a whole number that fits.
std::optional<int64_t> getInteger(const Json &value);

} // namespace diecast

#endif // DIECAST_LIB_SUPPORT_JSON_H
