// Folds the names of repeated layers into one, such as `h.{0-11}.mlp`.

#include "Fold.h"

#include "diecast/Support/Layers.h"
#include "llvm/ADT/MapVector.h"
#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringExtras.h"

#include <map>
#include <set>

using namespace diecast;
using llvm::StringRef;

/// Whether printing the number gives its digits back.
static bool isIndex(StringRef digits) {
  unsigned number = 0;
  return !digits.getAsInteger(10, number) && digits == std::to_string(number);
}

/// The digits that end the part of `name` at `position`, if they number a
/// layer.
static StringRef findIndex(StringRef name, size_t position) {
  for (StringRef digits : findLayerNumbers(name))
    if (isIndex(digits) &&
        name.take_front(digits.begin() - name.begin()).count('.') == position)
      return digits;
  return "";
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
    StringRef index = findIndex(fold.name, position);
    bool hasIndex = !index.empty();
    if (hasIndex)
      parts[position] = parts[position].drop_back(index.size());
    Merged &into = merged[{parts, hasIndex, items[fold.members.front()].facts}];
    if (hasIndex)
      into.indices.insert(std::stoul(index.str()));
    llvm::append_range(into.members, fold.members);
  }

  std::vector<Fold> result;
  for (auto &[key, into] : merged) {
    Parts parts = std::get<Parts>(key);
    std::string folded;
    if (!into.indices.empty()) {
      folded = parts[position].str() + printIndices(into.indices);
      parts[position] = folded;
    }
    result.push_back({llvm::join(parts, "."), std::move(into.members)});
  }
  return result;
}

std::vector<Fold> diecast::foldLayers(llvm::ArrayRef<Foldable> items) {
  std::vector<Fold> folds;
  std::set<size_t> positions = {0};
  for (auto [id, item] : llvm::enumerate(items)) {
    folds.push_back({item.name, {id}});
    for (std::string_view digits : findLayerNumbers(item.name))
      positions.insert(llvm::StringRef(item.name)
                           .take_front(digits.data() - item.name.data())
                           .count('.'));
  }
  // One position at a time, so that a fold is always a full product of indices.
  for (size_t position : positions)
    folds = foldAt(position, folds, items);
  return folds;
}
