// Chooses the files that come along from a checkpoint's folder.

#ifndef DIECAST_LIB_CHECKPOINTWRITER_COMPANIONS_H
#define DIECAST_LIB_CHECKPOINTWRITER_COMPANIONS_H

#include "diecast/Checkpoint/SavedWeights.h"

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

} // namespace diecast

#endif // DIECAST_LIB_CHECKPOINTWRITER_COMPANIONS_H
