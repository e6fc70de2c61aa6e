// The names under which older checkpoints hold a tensor, such as experts that
// were saved before they were stacks.

#ifndef DIECAST_LIB_CHECKPOINT_EXPERTS_H
#define DIECAST_LIB_CHECKPOINT_EXPERTS_H

#include <cstdint>
#include <string>
#include <vector>

namespace diecast {

/// One way in which a checkpoint can name a model's tensor.
struct SavedName {
  /// The whole name, or for experts what comes before their numbers.
  std::string stem;
  /// The matrices that each expert has in a stack, in the order of their rows.
  std::vector<std::string> matrices = {};

  bool isStack() const { return !matrices.empty(); }
  /// The name of a part, counted over all experts.
  std::string getPart(int64_t index) const;
};

/// `name` itself comes first.
std::vector<SavedName> listSavedNames(const std::string &name,
                                      const std::vector<int64_t> &shape);

} // namespace diecast

#endif // DIECAST_LIB_CHECKPOINT_EXPERTS_H
