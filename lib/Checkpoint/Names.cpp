// Matches the names that a model has to those that a checkpoint has.

#include "Names.h"

#include "diecast/Support/Error.h"
#include "diecast/Support/Text.h"

namespace diecast {

/// Calls `function` with `a.` and `b.c`, then with `a.b.` and `c`.
template <typename Function>
static void forEachSplit(const std::string &name, Function function) {
  // A prefix is a few modules deep, and a file's names can be of any length.
  constexpr size_t longestPrefix = 256;
  for (size_t dot = name.find('.'); dot < longestPrefix;
       dot = name.find('.', dot + 1))
    function(name.substr(0, dot + 1), name.substr(dot + 1));
}

NameMatcher::NameMatcher(const Checkpoint &checkpoint,
                         std::vector<Wanted> allWanted)
    : checkpoint(checkpoint), wanted(std::move(allWanted)),
      matches(wanted.size()) {
  match();
  renaming = chooseRenaming();
  match();
}

void NameMatcher::match() {
  for (size_t i = 0; i < wanted.size(); ++i)
    for (size_t j = 0; j < wanted[i].names.size() && !matches[i]; ++j)
      if (std::string name = rename(wanted[i].names[j]); isFree(name)) {
        matches[i] = j;
        taken.insert(std::move(name));
      }
}

/// A renaming is wrong if it would change a name that was found as it is.
/// Otherwise one missing tensor could be filled from another module's.
bool NameMatcher::isConsistent(const Renaming &candidate) const {
  auto next = taken.lower_bound(candidate.dropped);
  return next == taken.end() || !next->starts_with(candidate.dropped);
}

/// The one that finds the most of what is missing.
Renaming NameMatcher::chooseRenaming() const {
  std::map<std::string, size_t> missing;
  size_t needed = 0;
  for (size_t i = 0; i < wanted.size(); ++i) {
    if (matches[i] || wanted[i].isOptional)
      continue;
    ++needed;
    for (const std::string &name : wanted[i].names)
      missing[name] = i;
  }
  if (needed == 0)
    return {};

  // For each renaming, a name of each tensor that it finds.
  std::map<Renaming, std::map<size_t, std::string>> finds;
  for (const auto &[name, tensor] : missing)
    forEachSplit(name, [&](std::string prefix, const std::string &rest) {
      if (isFree(rest))
        finds[{.dropped = std::move(prefix)}].emplace(tensor, name);
    });
  for (const auto &[name, tensor] : checkpoint.tensors)
    forEachSplit(name, [&](std::string prefix, const std::string &rest) {
      if (auto entry = missing.find(rest); entry != missing.end())
        finds[{.added = std::move(prefix)}].emplace(entry->second, rest);
    });

  Renaming best;
  size_t most = 0;
  for (const auto &[candidate, found] : finds) {
    if (!isConsistent(candidate))
      continue;
    if (found.size() == needed && most == needed) {
      const auto &[tensor, name] = *found.begin();
      throw Error(concat("tensor '", wanted[tensor].names.front(),
                         "' could be '", best.apply(finds[best][tensor]),
                         "' or '", candidate.apply(name), "' in ",
                         checkpoint.describe(),
                         "; save the tensors under the model's own names"));
    }
    if (found.size() > most) {
      best = candidate;
      most = found.size();
    }
  }
  return best;
}

const FileTensor &NameMatcher::take(const std::string &name) {
  auto [first, end] = checkpoint.tensors.equal_range(name);
  if (auto other = std::next(first); other != end)
    throw Error(concat(first->second.describe(), " is also in '",
                       other->second.file->getPath().string(),
                       "'; pass the one file to use, or an index"));
  taken.insert(name);
  return first->second;
}

std::vector<std::string> NameMatcher::listFree() const {
  std::vector<std::string> names;
  for (const auto &[name, tensor] : checkpoint.tensors)
    if (!taken.contains(name))
      names.push_back(name);
  return names;
}

} // namespace diecast
