// Chooses what the output's config keeps of the input's quantization_config.

#ifndef DIECAST_LIB_CHECKPOINTWRITER_CONFIGKEYS_H
#define DIECAST_LIB_CHECKPOINTWRITER_CONFIGKEYS_H

#include "Layout.h"
#include "diecast/Support/Json.h"

#include <set>

namespace diecast {

/// Null if `folder` has no config that can be read.
Json readConfigIfAny(const std::filesystem::path &folder);

/// The quantization_config in `folder`, which is empty if there is none.
Json readScheme(const std::filesystem::path &folder);

/// The text of `folder`'s config, with `quantization` as in Convention, which
/// describes `tensors`. The keys that are about something else than weights,
/// such as the KV cache, are kept where they still hold, and otherwise added to
/// `leftOut`. Throws Error.
std::string convertConfig(const std::filesystem::path &folder,
                          const std::string &quantization,
                          std::span<const ConvertedTensor> tensors,
                          std::set<std::string> &leftOut);

} // namespace diecast

#endif // DIECAST_LIB_CHECKPOINTWRITER_CONFIGKEYS_H
