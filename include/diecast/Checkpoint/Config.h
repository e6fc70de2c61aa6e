// Reads and writes the config.json of a Hugging Face folder.

#ifndef DIECAST_CHECKPOINT_CONFIG_H
#define DIECAST_CHECKPOINT_CONFIG_H

#include "diecast/Checkpoint/Checkpoint.h"

#include <optional>
#include <set>

namespace diecast {

constexpr const char *configFileName = "config.json";
constexpr int64_t maxConfigBytes = 16'000'000;

/// What a config's `quantization_config` says of the scales.
struct Quantization {
  std::filesystem::path file;
  /// Its `quant_method`, or empty.
  std::string method;
  /// The rows and columns of each size of block that it names.
  std::set<std::pair<int64_t, int64_t>> blocks;
  /// True if some tensors have a scale for each row.
  bool hasChannels = false;

  /// True if its method gives every fp8 weight a scale.
  bool needsScales() const;
};

/// What a folder's config files say of how to read its weights.
struct Config {
  Quantization quantization;
  std::optional<int64_t> layers;
  /// Those that predict further tokens, and are saved after the model's own.
  int64_t draftLayers = 0;
  /// Why a config that names no quantisation could not be read. It may be
  /// another program's, so it matters only to tensors that could need scales.
  std::string fault;
};

/// Empty if there is no config beside the checkpoint. Throws Error if that, or
/// a file's metadata, has a quantisation that Diecast does not know.
Config readConfig(const Checkpoint &checkpoint);

/// The text of `folder`'s config, or of an empty one, with the JSON text
/// `quantization` in place of its own, or with none if that is empty. Throws
/// Error.
std::string replaceQuantization(const std::filesystem::path &folder,
                                std::string_view quantization);

} // namespace diecast

#endif // DIECAST_CHECKPOINT_CONFIG_H
