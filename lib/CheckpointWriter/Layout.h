// Where each converted tensor goes: its names, its shard and its offsets.

#ifndef DIECAST_LIB_CHECKPOINTWRITER_LAYOUT_H
#define DIECAST_LIB_CHECKPOINTWRITER_LAYOUT_H

#include "diecast/Artifact/Manifest.h"
#include "diecast/Checkpoint/SavedTensor.h"

namespace diecast {

/// Experts that came one by one go so too. They lie in order, so a stack's
/// codes are always one stretch of a file, and its scales another.
struct ConvertedTensor {
  ConvertedTensor(const Manifest::Tensor &target, const SavedTensor &source);

  const Encoding &getEncoding() const { return target->encoding; }

  const Manifest::Tensor *target;
  const SavedTensor *source;
  /// One name for each part, and the shape and groups that each has.
  std::vector<std::string> names;
  Encoding part;

  /// Where a plane goes in its shard.
  struct Place {
    int64_t offset = 0;
    /// How many times it follows itself, for tensors that share its scales.
    int64_t copies = 1;
  };
  std::vector<Place> planes;
};

/// A tensor that the model does not take, and that goes byte for byte.
struct CopiedTensor {
  std::string name;
  FileTensor source;
  int64_t offset = 0;
};

/// How a convention saves scales.
struct ScaleStyle {
  std::string suffix;
  /// That of a tensor's one scale.
  std::vector<int64_t> loneShape;
  /// True if each name of a tied tensor has the scales beside it.
  bool repeatsForAliases = false;
};

/// The `__metadata__` of a safetensors file.
using Metadata = std::map<std::string, std::string>;

struct Shard {
  std::string fileName;
  std::string header;
  /// Of the whole file.
  int64_t bytes = 0;
  std::span<ConvertedTensor> tensors;
  std::span<CopiedTensor> copies;
  /// Of the tensors and scales in its header.
  std::vector<std::string> names;
};

/// Gives each tensor its offsets. Files are named `stem-00001-of-...`, and
/// the first gets `metadata`. Throws Error if two would have one name.
std::vector<Shard> layOutShards(std::span<ConvertedTensor> tensors,
                                std::span<CopiedTensor> copies,
                                const ScaleStyle &style, std::string_view stem,
                                int64_t shardBytes, const Metadata &metadata);

} // namespace diecast

#endif // DIECAST_LIB_CHECKPOINTWRITER_LAYOUT_H
