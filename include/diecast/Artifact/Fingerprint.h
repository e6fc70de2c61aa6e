// Hashes of an artifact, by which ranks can tell that theirs differ.

#ifndef DIECAST_ARTIFACT_FINGERPRINT_H
#define DIECAST_ARTIFACT_FINGERPRINT_H

#include "diecast/Artifact/Artifact.h"

namespace diecast {

uint64_t hashBytes(std::string_view bytes);

/// It leaves out the default number of ranks, and the text of messages, which
/// holds the paths of source files.
struct Fingerprint {
  explicit Fingerprint(const Artifact &artifact);
  Fingerprint() = default;

  uint64_t target = 0;
  /// The names and shapes of tensors, and any constants.
  uint64_t model = 0;
  /// Formats, groups and reductions.
  uint64_t policy = 0;
  uint64_t steps = 0;
  /// Kernels are alike only where they were generated for the same processor.
  uint64_t processor = 0;
  uint64_t kernels = 0;
};

} // namespace diecast

#endif // DIECAST_ARTIFACT_FINGERPRINT_H
