// Chooses what comes along from a checkpoint's folder: files and config keys.

#ifndef DIECAST_LIB_CONVERT_COMPANIONS_H
#define DIECAST_LIB_CONVERT_COMPANIONS_H

#include "Checkpoint/SavedWeights.h"

#include <set>

namespace diecast {

/// Each is a path inside the checkpoint's folder.
struct Companions {
  /// The tokenizer, code, licence, other parts of the model, and so on.
  std::set<std::string> copied;
  /// Other copies of the weights, what describes the formats that they had, and
  /// the state of tools such as git.
  std::set<std::string> leftOut;
};

/// `read` are the files whose tensors go to the output. The folder `output` is
/// passed over. Throws Error.
Companions listCompanions(const SavedWeights &saved,
                          const std::set<std::filesystem::path> &read,
                          const std::filesystem::path &output);

/// The text of `folder`'s config, with `quantization` as in Convention. Keys of
/// its own quantization_config that do not describe weights, such as
/// `kv_cache_scheme`, join the new one. If there is no new one, the old stays
/// unless weights are or were fp8 (`hasFp8`), and they are added to `leftOut`.
std::string convertConfig(const std::filesystem::path &folder,
                          const std::string &quantization, bool hasFp8,
                          std::set<std::string> &leftOut);

} // namespace diecast

#endif // DIECAST_LIB_CONVERT_COMPANIONS_H
