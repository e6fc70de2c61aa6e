// Finds the checkpoint's tensors that the model does not take, such as a draft
// head or the scales of a KV cache, and decides how they come along.

#ifndef DIECAST_LIB_CHECKPOINTWRITER_EXTRAS_H
#define DIECAST_LIB_CHECKPOINTWRITER_EXTRAS_H

#include "Layout.h"
#include "diecast/Checkpoint/SavedWeights.h"

#include <set>

namespace diecast {

struct Extras {
  /// A tensor with scales. The new config has to describe it, so it keeps its
  /// format only if some of the model's tensors have that, and is decoded to
  /// fp32 otherwise.
  struct Scaled {
    Manifest::Tensor target;
    SavedTensor source;
  };

  std::vector<CopiedTensor> copied;
  std::vector<Scaled> scaled;
  /// What the checkpoint's headers say of the model, such as its licence.
  Metadata metadata;
  /// ComfyUI's markers, and metadata that describes the bytes or the formats
  /// that the weights had.
  std::set<std::string> leftOut;
  /// The checkpoint's index and the files of these and the model's tensors, in
  /// normal form. A folder with no index may hold others.
  std::set<std::filesystem::path> files;
};

/// `saved` is what the model takes from `weights`. Throws Error.
Extras findExtras(const std::filesystem::path &weights,
                  const SavedWeights &saved, const Manifest &manifest);

} // namespace diecast

#endif // DIECAST_LIB_CHECKPOINTWRITER_EXTRAS_H
