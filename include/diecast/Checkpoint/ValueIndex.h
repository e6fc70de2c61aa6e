// Finds a checkpoint's tensors by their values.

#ifndef DIECAST_CHECKPOINT_VALUEINDEX_H
#define DIECAST_CHECKPOINT_VALUEINDEX_H

#include "diecast/Checkpoint/Checkpoint.h"

namespace diecast {

/// How a saved tensor becomes another with the same values: it is reshaped to
/// `shape`, axis `order[i]` of that becomes axis `i`, and it is reshaped again.
struct Arrangement {
  bool operator==(const Arrangement &) const = default;

  std::vector<int64_t> savedShape;
  /// Both empty if no axes move.
  std::vector<int64_t> shape = {};
  std::vector<int64_t> order = {};
};

struct ValueMatch {
  /// Sorted. There are several if tensors are tied, or happen to be equal.
  std::vector<std::string> names;
  Arrangement arrangement;
  /// Whether all the values are one number, which says little of their origin.
  bool isUniform = false;
  /// Whether the transpose of the saved matrix would match as well.
  bool isSymmetric = false;
};

/// Whether it has floats, other than only zeros or only ones. A front end that
/// writes weights as constants may fold those away, as they change nothing.
bool holdsTrainedValues(const FileTensor &tensor);

/// Reads a saved tensor only once values of its count are looked for, and keeps
/// a hash of it. Reading throws Error.
class ValueIndex {
public:
  explicit ValueIndex(const Checkpoint &checkpoint);

  /// The tensors that have exactly `values` once they are rounded to `type`,
  /// and that need the least rearranging. Scales beside them are not applied.
  std::optional<ValueMatch> find(std::span<const float> values,
                                 const std::vector<int64_t> &shape, DType type);

  /// A tensor that was found, rounded to `type`.
  std::vector<float> read(const std::string &name, DType type) const;

private:
  const Checkpoint &checkpoint;
  /// The tensors of floats, by their number of elements.
  std::multimap<int64_t, const FileTensor *> tensors;
  std::map<std::pair<const FileTensor *, DType>, uint64_t> hashes;
};

} // namespace diecast

#endif // DIECAST_CHECKPOINT_VALUEINDEX_H
