// Finds all of a model's tensors in a checkpoint, with their scales.

#ifndef DIECAST_CHECKPOINT_SAVEDWEIGHTS_H
#define DIECAST_CHECKPOINT_SAVEDWEIGHTS_H

#include "diecast/Checkpoint/Checkpoint.h"
#include "diecast/Checkpoint/SavedTensor.h"

namespace diecast {

struct WeightRequest {
  /// Its name, then its aliases.
  std::vector<std::string> names;
  std::vector<int64_t> shape;
  /// Any floats serve for a plain or fp8 type. Another takes what widens to it.
  DType type = DType::F32;
  /// True if the checkpoint may lack it.
  bool isOptional = false;
};

struct SavedWeights {
  /// One for each request, and empty only for an optional one.
  std::vector<std::optional<SavedTensor>> tensors;
  /// The files that they come from, and the index.
  std::vector<std::filesystem::path> files;
  /// As Checkpoint::folder.
  std::filesystem::path folder;
  /// The checkpoint's tensors that the model does not take, sorted by name. A
  /// name that two files hold appears twice.
  std::vector<FileTensor> unusedTensors;
};

/// What a model has besides the tensors that are requested.
struct RestOfModel {
  /// Every name of each tensor that it never reads. An artifact that an earlier
  /// release compiled does not say.
  std::optional<std::vector<std::string>> unread;
};

/// Checks names, shapes, dtypes and scales. It reads headers alone, unless the
/// checkpoint has a tied tensor twice, whose copies must then be equal. All
/// requests are matched together, because a prefix that the checkpoint adds or
/// leaves out must be the same for the whole model.
///
/// `path` is what openCheckpoint takes, or empty. `defaults` is empty or the
/// bytes of a safetensors file, which serves for what the checkpoint lacks.
/// Given the `rest` of the model, it checks the unused tensors too. Only a
/// caller that comes after such a check may leave that out. Throws Error.
SavedWeights findSavedWeights(const std::filesystem::path &path,
                              std::span<const WeightRequest> requests,
                              std::string_view defaults = {},
                              const RestOfModel *rest = nullptr);
SavedWeights findSavedWeights(const Checkpoint &checkpoint,
                              std::span<const WeightRequest> requests,
                              std::string_view defaults = {},
                              const RestOfModel *rest = nullptr);

} // namespace diecast

#endif // DIECAST_CHECKPOINT_SAVEDWEIGHTS_H
