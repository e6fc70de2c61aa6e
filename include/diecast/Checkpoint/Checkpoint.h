// Finds a model's tensors in one or more safetensors files.

#ifndef DIECAST_CHECKPOINT_CHECKPOINT_H
#define DIECAST_CHECKPOINT_CHECKPOINT_H

#include "diecast/Checkpoint/Safetensors.h"

#include <map>

namespace diecast {

/// The headers of a checkpoint's files.
struct Checkpoint {
  std::filesystem::path path;
  /// The file or index that was opened, and the index's shards. Empty for a
  /// folder with no index, which may hold unrelated files.
  std::vector<std::filesystem::path> listedFiles;
  /// A name appears twice only if two files hold it and no index chooses.
  std::multimap<std::string, FileTensor> tensors;
  /// Where the files and their config.json are. In a Hugging Face cache, that
  /// is a snapshot.
  std::filesystem::path folder = {};

  /// `'path'`, or words for tensors in memory, for messages.
  std::string describe() const;
};

/// Opens a safetensors file, an index file or a folder, which may be a model's
/// in a Hugging Face cache. Throws Error.
Checkpoint openCheckpoint(const std::filesystem::path &path);

/// Makes a checkpoint of tensors in memory, whose data must outlive it. Throws
/// Error if two have one name.
Checkpoint viewAsCheckpoint(std::span<const TensorView> tensors);

struct TensorRequest {
  /// Any of these will do. If the checkpoint has several, they must be equal.
  std::vector<std::string> names;
  std::vector<int64_t> shape;
};

/// One tensor for each request. All are matched together, because a prefix
/// that the checkpoint adds or leaves out must be the same for the whole model.
///
/// Throws Error for a tensor that is missing, misshapen or ambiguous, or that
/// has a scale beside it which no request takes.
std::vector<FileTensor> findTensors(const Checkpoint &checkpoint,
                                    std::span<const TensorRequest> requests);

} // namespace diecast

#endif // DIECAST_CHECKPOINT_CHECKPOINT_H
