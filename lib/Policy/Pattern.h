// A glob or `re:` pattern, and the names of a model that it matches.

#ifndef DIECAST_LIB_POLICY_PATTERN_H
#define DIECAST_LIB_POLICY_PATTERN_H

#include "diecast/Policy/Policy.h"

#include "llvm/ADT/StringMap.h"

namespace diecast::policy {

class Pattern {
public:
  static llvm::Expected<Pattern> parse(llvm::StringRef text, Place place);

  const std::string &getText() const;
  const Place &getPlace() const { return place; }

  bool matches(llvm::StringRef name) const;
  /// What every matching name starts with.
  llvm::StringRef getPrefix() const;
  /// The name that comes closest to matching, of at least one.
  std::string findNearest(const std::vector<std::string> &names) const;

private:
  struct Compiled;
  std::shared_ptr<const Compiled> compiled;
  Place place;
};

/// The names that one selector chooses among, each with the things it names.
class NameTable {
public:
  struct Entry {
    std::string name;
    std::vector<size_t> things;
  };

  NameTable() = default;
  explicit NameTable(llvm::StringMap<std::vector<size_t>> thingsByName);

  /// A pattern that several rules repeat is matched once.
  const std::vector<const Entry *> &match(const Pattern &pattern);
  std::vector<std::string> getNames() const;

private:
  /// Sorted, so that a pattern is tried only on the names with its prefix.
  std::vector<Entry> entries;
  llvm::StringMap<std::vector<const Entry *>> matches;
};

} // namespace diecast::policy

#endif // DIECAST_LIB_POLICY_PATTERN_H
