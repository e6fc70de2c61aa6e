// Parses and prints the JSON inside files that cannot be trusted.

#include "Support/Json.h"

#include "diecast/Support/Error.h"
#include "diecast/Support/Text.h"

#include <set>

namespace diecast {
namespace {

/// Rejects what the library's own parser lets through.
class Screen final : public nlohmann::json_sax<Json> {
public:
  bool null() override { return true; }
  bool boolean(bool) override { return true; }
  bool number_integer(number_integer_t) override { return true; }
  bool number_unsigned(number_unsigned_t) override { return true; }
  bool number_float(number_float_t, const string_t &) override { return true; }
  bool string(string_t &) override { return true; }
  bool binary(binary_t &) override { return true; }
  bool start_object(size_t) override { return enter(); }
  bool end_object() override { return leave(); }
  bool start_array(size_t) override { return enter(); }
  bool end_array() override { return leave(); }

  bool key(string_t &name) override {
    if (!keys.back().insert(name).second)
      throw Error(concat("the key '", name, "' appears twice"));
    return true;
  }

  bool parse_error(size_t position, const std::string &,
                   const Json::exception &) override {
    throw Error(concat("invalid JSON at byte ", position));
  }

private:
  bool enter() {
    constexpr size_t deepest = 64;
    if (keys.size() == deepest)
      throw Error(concat("JSON is nested more than ", deepest, " deep"));
    keys.emplace_back();
    return true;
  }

  bool leave() {
    keys.pop_back();
    return true;
  }

  std::vector<std::set<std::string>> keys;
};

} // namespace

Json parseJson(std::string_view text) {
  Screen screen;
  Json::sax_parse(text, &screen);
  return Json::parse(text);
}

std::string printJson(const Json &value) {
  return value.dump(-1, ' ', false, Json::error_handler_t::replace);
}

std::optional<int64_t> getInteger(const Json &value) {
  if (!value.is_number_integer() ||
      (value.is_number_unsigned() && value.get<uint64_t>() > INT64_MAX))
    return std::nullopt;
  return value.get<int64_t>();
}

} // namespace diecast
