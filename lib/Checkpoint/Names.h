// Matches the names that a model has to those that a checkpoint has.

#ifndef DIECAST_LIB_CHECKPOINT_NAMES_H
#define DIECAST_LIB_CHECKPOINT_NAMES_H

#include "diecast/Checkpoint/Checkpoint.h"

#include <set>

namespace diecast {

/// Turns a model's name into a checkpoint's. At most one part is not empty.
struct Renaming {
  std::string dropped;
  std::string added;

  std::string apply(const std::string &name) const {
    return added + name.substr(name.starts_with(dropped) ? dropped.size() : 0);
  }
  auto operator<=>(const Renaming &) const = default;
};

/// All tensors are matched together, because a prefix that the checkpoint adds
/// or leaves out must be the same for the whole model.
class NameMatcher {
public:
  struct Wanted {
    /// Any one of these will do.
    std::vector<std::string> names;
    bool isOptional = false;
  };

  /// Throws Error if two prefixes fit.
  NameMatcher(const Checkpoint &checkpoint, std::vector<Wanted> wanted);

  /// The position among a tensor's names of the first that the checkpoint has.
  std::optional<size_t> getMatch(size_t tensor) const {
    return matches[tensor];
  }

  /// The checkpoint's name for one of the model's.
  std::string rename(const std::string &name) const {
    return renaming.apply(name);
  }

  /// True if the checkpoint has `name`, and nothing has taken it.
  bool isFree(const std::string &name) const {
    return checkpoint.tensors.contains(name) && !taken.contains(name);
  }

  /// Marks a name of the checkpoint as used. Throws Error if two files have it.
  const FileTensor &take(const std::string &name);

  std::vector<std::string> listFree() const;

private:
  void match();
  bool isConsistent(const Renaming &candidate) const;
  Renaming chooseRenaming() const;

  const Checkpoint &checkpoint;
  std::vector<Wanted> wanted;
  std::vector<std::optional<size_t>> matches;
  std::set<std::string> taken;
  Renaming renaming;
};

} // namespace diecast

#endif // DIECAST_LIB_CHECKPOINT_NAMES_H
