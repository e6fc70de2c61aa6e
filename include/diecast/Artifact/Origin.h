// Ties an artifact to the IR that it was compiled from.

#ifndef DIECAST_ARTIFACT_ORIGIN_H
#define DIECAST_ARTIFACT_ORIGIN_H

#include "diecast/Artifact/Artifact.h"

namespace diecast {

/// What the exporter calls the IR in a model's folder. readArtifact refuses an
/// artifact if this file beside it has changed since it was written.
constexpr const char *modelFileName = "model.mlir";

/// The IR's bytes, as the compiler read them.
struct Origin {
  std::string_view ir;
  /// True if they are from the model.mlir of the folder that is written.
  bool isInFolder = false;
};

/// As writeArtifact, and also records a checksum of the IR, so that it can be
/// recognised wherever the two are copied.
void writeArtifact(const Artifact &artifact,
                   const std::filesystem::path &folder, const Origin &origin);

/// True if the folder's IR was written after its schedule, by more than a copy
/// of the folder explains.
bool isModelLater(const std::filesystem::path &folder);

} // namespace diecast

#endif // DIECAST_ARTIFACT_ORIGIN_H
