// Parses and prints the JSON inside files that cannot be trusted.

#include "diecast/Support/Json.h"

#include "diecast/Support/Error.h"
#include "diecast/Support/Files.h"
#include "diecast/Support/Text.h"

#include <set>

namespace diecast {
namespace {

/// Names the usual causes. `position` counts the bytes that the parser has
/// read.
std::string_view describeFault(std::string_view text, size_t position) {
  if (position == 0 || position > text.size())
    return text.empty() ? ": it is empty" : ", where it ends too soon";
  std::string_view before = text.substr(0, position - 1);
  before = before.substr(0, before.find_last_not_of(" \t\r\n") + 1);
  switch (text[position - 1]) {
  case '}':
  case ']':
    return before.ends_with(',') ? ": a comma before a closing bracket" : "";
  case '/':
  case '#':
    return ": a comment";
  case '\'':
    return ": a single quote";
  case '`':
    return ": a Markdown fence";
  default:
    return "";
  }
}

/// Rejects what the library's own parser lets through.
class Screen final : public nlohmann::json_sax<Json> {
public:
  explicit Screen(std::string_view text) : text(text) {}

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
    throw Error(concat("invalid JSON at byte ", position, ", on line ",
                       1 + std::ranges::count(text.substr(0, position), '\n'),
                       describeFault(text, position)));
  }

private:
  bool enter() {
    keys.emplace_back();
    return true;
  }

  bool leave() {
    keys.pop_back();
    return true;
  }

  std::string_view text;
  std::vector<std::set<std::string>> keys;
};

/// Calls `function` with the position of each byte that is in no string.
template <typename Function>
void forEachBareByte(std::string_view text, Function function) {
  for (size_t at = 0; at < text.size(); ++at) {
    if (text[at] != '"') {
      function(at);
      continue;
    }
    for (++at; at < text.size() && text[at] != '"'; ++at)
      at += text[at] == '\\';
  }
}

/// A parser would take seconds to reach a fault at the end of a large file.
void checkLimits(std::string_view text, int64_t widest) {
  constexpr size_t deepest = 64;
  std::array<int64_t, deepest + 1> commas{};
  size_t depth = 0;
  int64_t total = 0;
  forEachBareByte(text, [&](size_t at) {
    char byte = text[at];
    if (byte == '[' || byte == '{') {
      if (depth == deepest)
        throw Error(concat("JSON is nested more than ", deepest, " deep"));
      commas[++depth] = 0;
    } else if (byte == ']' || byte == '}') {
      depth -= depth > 0;
      return;
    } else if (byte != ',') {
      return;
    } else if (++commas[depth] >= widest) {
      throw Error(concat("a JSON list or object has more than ", widest,
                         " entries, which is the limit"));
    }
    if (++total > 16 * widest)
      throw Error(concat("JSON has more than ", 16 * widest,
                         " values, which is the limit"));
  });
}

constexpr std::string_view nonFiniteWords[] = {"NaN", "Infinity", "-Infinity"};

std::string quoteWord(std::string_view word) {
  return std::string(R"("\u0000)").append(word).append(1, '"');
}

} // namespace

std::string readJsonText(const std::filesystem::path &path, int64_t maxBytes) {
  InputFile file(path);
  if (file.getSize() > maxBytes)
    throw Error(concat("expected at most ", maxBytes, " bytes, found ",
                       file.getSize()));
  std::string text = file.read(0, file.getSize());
  if (text.starts_with("version https://git-lfs"))
    throw Error("it is a Git LFS pointer, which `git lfs pull` replaces");
  if (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF") ||
      text.substr(0, 2).find('\0') != std::string::npos)
    throw Error("expected UTF-8, found UTF-16 or binary data");
  return text;
}

std::string quoteNonFinite(std::string_view text) {
  std::string quoted;
  size_t copied = 0;
  forEachBareByte(text, [&](size_t at) {
    for (std::string_view word : nonFiniteWords)
      if (text[at] == word[0] && at >= copied &&
          text.substr(at).starts_with(word)) {
        quoted.append(text, copied, at - copied).append(quoteWord(word));
        copied = at + word.size();
      }
  });
  return quoted.append(text, copied);
}

std::string unquoteNonFinite(std::string text) {
  for (std::string_view word : nonFiniteWords) {
    std::string quoted = quoteWord(word), plain;
    size_t copied = 0;
    for (size_t at = 0; (at = text.find(quoted, copied)) != std::string::npos;
         copied = at + quoted.size())
      plain.append(text, copied, at - copied).append(word);
    text = plain.append(text, copied);
  }
  return text;
}

Json parseJson(std::string_view text, int64_t widest) {
  checkLimits(text, widest);
  Screen screen(text);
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
