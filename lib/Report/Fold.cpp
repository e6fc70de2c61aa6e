// Folds the names of repeated layers into one, such as `h.{0-11}.mlp`.

#include "Fold.h"

#include "llvm/ADT/MapVector.h"
#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringExtras.h"

#include <map>
#include <set>

using namespace diecast;
using llvm::StringRef;

bool diecast::isIndex(StringRef part) {
  unsigned number = 0;
  return !part.getAsInteger(10, number) && part == std::to_string(number);
}

/// `7`, or `{0-3,5}`.
static std::string printIndices(const std::set<uint64_t> &indices) {
  std::vector<std::string> runs;
  for (uint64_t index : indices) {
    if (!indices.contains(index - 1))
      runs.push_back(std::to_string(index));
    else if (!indices.contains(index + 1))
      runs.back() += "-" + std::to_string(index);
  }
  return indices.size() == 1 ? runs.front() : "{" + llvm::join(runs, ",") + "}";
}

/// Merges the folds that differ only in the index at one position of the name.
static std::vector<Fold> foldAt(size_t position, llvm::ArrayRef<Fold> folds,
                                llvm::ArrayRef<Foldable> items) {
  using Parts = llvm::SmallVector<StringRef, 8>;
  // The name without the index, whether it had one, and the facts.
  using Key = std::tuple<Parts, bool, std::vector<std::string>>;
  struct Merged {
    std::set<uint64_t> indices;
    std::vector<size_t> members;
  };
  llvm::MapVector<Key, Merged, std::map<Key, unsigned>,
                  std::vector<std::pair<Key, Merged>>>
      merged;
  for (const Fold &fold : folds) {
    Parts parts;
    StringRef(fold.name).split(parts, '.');
    bool hasIndex = position < parts.size() && isIndex(parts[position]);
    StringRef index = hasIndex ? std::exchange(parts[position], "") : "";
    Merged &into = merged[{parts, hasIndex, items[fold.members.front()].facts}];
    if (hasIndex)
      into.indices.insert(std::stoul(index.str()));
    llvm::append_range(into.members, fold.members);
  }

  std::vector<Fold> result;
  for (auto &[key, into] : merged) {
    Parts parts = std::get<Parts>(key);
    std::string indices = printIndices(into.indices);
    if (!into.indices.empty())
      parts[position] = indices;
    result.push_back({llvm::join(parts, "."), std::move(into.members)});
  }
  return result;
}

std::vector<Fold> diecast::foldLayers(llvm::ArrayRef<Foldable> items) {
  std::vector<Fold> folds;
  std::set<size_t> positions = {0};
  for (auto [id, item] : llvm::enumerate(items)) {
    folds.push_back({item.name, {id}});
    llvm::SmallVector<StringRef, 8> parts;
    StringRef(item.name).split(parts, '.');
    for (auto [position, part] : llvm::enumerate(parts))
      if (isIndex(part))
        positions.insert(position);
  }
  // One position at a time, so that a fold is always a full product of indices.
  for (size_t position : positions)
    folds = foldAt(position, folds, items);
  return folds;
}
