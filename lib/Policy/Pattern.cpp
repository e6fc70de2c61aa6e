// A glob or `re:` pattern, and the names of a model that it matches.

#include "Pattern.h"

#include "diecast/Support/Spelling.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/Support/GlobPattern.h"

#include <re2/re2.h>

using llvm::StringRef;

namespace diecast::policy {

struct Pattern::Compiled {
  /// The glob points into it.
  std::string text;
  std::optional<llvm::GlobPattern> glob;
  std::optional<RE2> regex;
};

llvm::Expected<Pattern> Pattern::parse(StringRef text, Place place) {
  auto compiled = std::make_shared<Compiled>();
  compiled->text = text;
  if (text.consume_front("re:")) {
    compiled->regex.emplace(text.str(), RE2::Quiet);
    if (!compiled->regex->ok())
      return llvm::createStringError(
          "expected a regular expression in RE2's syntax, found '" + text +
          "': " + compiled->regex->error());
  } else {
    constexpr size_t maxAlternatives = 1024;
    auto glob = llvm::GlobPattern::create(compiled->text, maxAlternatives);
    if (!glob)
      return llvm::createStringError(
          "expected a glob, found '" + text +
          "': " + toString(glob.takeError()) +
          "; a regular expression starts with 're:'");
    compiled->glob = std::move(*glob);
  }
  Pattern pattern;
  pattern.compiled = std::move(compiled);
  pattern.place = std::move(place);
  return pattern;
}

const std::string &Pattern::getText() const { return compiled->text; }

bool Pattern::matches(StringRef name) const {
  if (compiled->glob)
    return compiled->glob->match(name);
  return RE2::PartialMatch({name.data(), name.size()}, *compiled->regex);
}

StringRef Pattern::getPrefix() const {
  return compiled->glob ? compiled->glob->prefix() : "";
}

std::string Pattern::findNearest(const std::vector<std::string> &names) const {
  StringRef text = getText();
  bool isRegex = text.consume_front("re:");
  bool openStart = isRegex ? !text.starts_with('^') : text.starts_with('*');
  bool openEnd = isRegex ? !text.ends_with('$') : text.ends_with('*');
  std::string literal = text.trim("^$*.\\").str();
  std::erase(literal, '\\');

  // An open end stands for any number of dotted parts, so the literal middle is
  // compared with each run of as many parts as it has.
  size_t length = llvm::count(literal, '.') + 1;
  std::vector<std::string> runs;
  llvm::StringMap<StringRef> nameOfRun;
  for (StringRef name : names) {
    llvm::SmallVector<StringRef, 8> parts;
    name.split(parts, '.');
    size_t count = std::min(length, parts.size());
    for (size_t first = 0; first + count <= parts.size(); ++first) {
      const char *begin = openStart ? parts[first].begin() : name.begin();
      const char *end = openEnd ? parts[first + count - 1].end() : name.end();
      StringRef run(begin, end - begin);
      if (nameOfRun.try_emplace(run, name).second)
        runs.push_back(run.str());
    }
  }
  return nameOfRun[*diecast::findNearest(literal, runs)].str();
}

NameTable::NameTable(llvm::StringMap<std::vector<size_t>> thingsByName) {
  for (auto &entry : thingsByName)
    entries.push_back({entry.first().str(), std::move(entry.second)});
  std::ranges::sort(entries, {}, &Entry::name);
}

const std::vector<const NameTable::Entry *> &
NameTable::match(const Pattern &pattern) {
  auto [found, isNew] = matches.try_emplace(pattern.getText());
  if (isNew) {
    std::string_view prefix = pattern.getPrefix();
    for (auto it = std::ranges::lower_bound(entries, prefix, {}, &Entry::name);
         it != entries.end() && it->name.starts_with(prefix); ++it)
      if (pattern.matches(it->name))
        found->second.push_back(&*it);
  }
  return found->second;
}

std::vector<std::string> NameTable::getNames() const {
  std::vector<std::string> names;
  names.reserve(entries.size());
  for (const Entry &entry : entries)
    names.push_back(entry.name);
  return names;
}

} // namespace diecast::policy
