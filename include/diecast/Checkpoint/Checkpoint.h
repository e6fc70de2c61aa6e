// Opens a checkpoint: one or more safetensors files, or tensors in memory.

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

} // namespace diecast

#endif // DIECAST_CHECKPOINT_CHECKPOINT_H
