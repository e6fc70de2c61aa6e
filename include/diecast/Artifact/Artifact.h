// A compiled model on disk: a folder with a schedule and its kernels.

#ifndef DIECAST_ARTIFACT_ARTIFACT_H
#define DIECAST_ARTIFACT_ARTIFACT_H

#include "diecast/Artifact/Schedule.h"

#include <filesystem>

namespace diecast {

/// The files of an artifact's folder.
constexpr const char *scheduleFileName = "schedule.json";
constexpr const char *libraryFileName = "kernels.so";
constexpr const char *ptxFileName = "kernels.ptx";
constexpr const char *cubinFileName = "kernels.cubin";
constexpr const char *constantsFileName = "constants.safetensors";

struct Artifact {
  schedule::Schedule schedule;
  /// What defines the schedule's kernels: the bytes of a shared object or, for
  /// a GPU, PTX. Empty if it has none.
  std::string library;
  /// That PTX assembled, or empty.
  std::string cubin = {};
  /// A safetensors file of the tensors whose values the IR had, or empty.
  std::string constants = {};
};

/// Writes the folder whole or not at all. It replaces an earlier artifact, and
/// never removes a file that is not part of one. Throws Error.
void writeArtifact(const Artifact &artifact,
                   const std::filesystem::path &folder);

/// Checks the version, the checksums and every reference. Throws Error.
Artifact readArtifact(const std::filesystem::path &folder);

} // namespace diecast

#endif // DIECAST_ARTIFACT_ARTIFACT_H
