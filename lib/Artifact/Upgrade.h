// All that reading an artifact of an earlier version needs.

#ifndef DIECAST_LIB_ARTIFACT_UPGRADE_H
#define DIECAST_LIB_ARTIFACT_UPGRADE_H

#include "diecast/Support/Json.h"

#include <filesystem>

namespace diecast {

/// The only version that is written.
constexpr int64_t artifactVersion = 4;

/// Spells a schedule of `version` as artifactVersion does. What is malformed is
/// left for the reader to report.
Json upgradeSchedule(Json schedule, int64_t version);

/// True if the IR in `folder` is from a later release than the one that wrote
/// artifacts of `version`, and so cannot be their source. Throws Error.
bool isModelFromLaterRelease(const std::filesystem::path &folder,
                             int64_t version);

} // namespace diecast

#endif // DIECAST_LIB_ARTIFACT_UPGRADE_H
