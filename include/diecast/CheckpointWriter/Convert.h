// Writes a checkpoint again, in the formats of a manifest.

#ifndef DIECAST_CHECKPOINTWRITER_CONVERT_H
#define DIECAST_CHECKPOINTWRITER_CONVERT_H

#include "diecast/Artifact/Manifest.h"

#include <filesystem>
#include <functional>
#include <map>
#include <set>

namespace diecast {

/// Class names by module path, as in `diecast.modules`.
using ModuleClasses = std::map<std::string, std::vector<std::string>>;

/// Takes the bytes written and their total. Calls never overlap, and one that
/// throws ends the conversion.
using ProgressFunction = std::function<void(int64_t, int64_t)>;

struct Conversion {
  std::filesystem::path weights;
  /// As findSavedWeights takes them.
  std::string defaults;
  /// The tensors that the graph never reads, which the checkpoint may lack.
  std::set<std::string> unread;
  ModuleClasses classes;

  std::filesystem::path output;
  /// Other files that the output must not replace.
  std::vector<std::filesystem::path> inputs;
  /// A shard is larger only if it has one tensor. 0 chooses.
  int64_t shardBytes = 0;
  int64_t threads = 1;

  /// Is called between steps of the work, and throws to end it.
  std::function<void()> checkInterrupt = [] {};
  ProgressFunction onProgress = [](int64_t, int64_t) {};
  /// Takes the warnings before the work starts, and those about the values
  /// before the output appears. It may throw.
  std::function<void(const std::vector<std::string> &)> onWarnings =
      [](const std::vector<std::string> &) {};
};

struct ConversionSummary {
  int64_t tensors = 0;
  int64_t shards = 0;
  int64_t bytes = 0;
  /// Those of `tensors` that the model does not have.
  std::vector<std::string> extras;
  /// The input's files, config keys and markers that the output lacks.
  std::set<std::string> leftOut;
  /// The files in the output folder that stay as the user has edited them.
  std::set<std::string> kept;
};

/// Throws Error, and then leaves the output folder as it was.
ConversionSummary convertCheckpoint(const Manifest &manifest,
                                    const Conversion &conversion);

} // namespace diecast

#endif // DIECAST_CHECKPOINTWRITER_CONVERT_H
