// Matches a model's weights to the tensors of a checkpoint, or of the caller.

#ifndef DIECAST_LIB_RUNTIME_WEIGHTS_FIND_H
#define DIECAST_LIB_RUNTIME_WEIGHTS_FIND_H

#include "diecast/Artifact/Artifact.h"
#include "diecast/Checkpoint/SavedWeights.h"

namespace diecast {

/// It has a place for each parameter, and then one for each resident. A weight
/// with no tensor in its place stays as it is.
struct FoundWeights : SavedWeights {
  /// For each parameter, whether a session saved its tensor in the gather
  /// format, so that it must not pass through the storage format again.
  std::vector<bool> isGathered = {};
  bool isInMemory = false;
};

enum class Coverage : uint8_t { All, Some };

/// Finds all weights, in the checkpoint or else the artifact's constants. Both
/// throw Error.
FoundWeights findWeights(const Artifact &artifact, const std::string &path);
/// For tensors in memory. If they are only `Some` of the weights, each must be
/// the model's.
FoundWeights findWeights(const Artifact &artifact, Checkpoint tensors,
                         Coverage coverage);

/// The text of a formatsMark.
std::string describeFormats(const schedule::Parameter &parameter);

} // namespace diecast

#endif // DIECAST_LIB_RUNTIME_WEIGHTS_FIND_H
