// Fills a model's weights from a checkpoint, or again from their masters.

#ifndef DIECAST_LIB_RUNTIME_LOADER_H
#define DIECAST_LIB_RUNTIME_LOADER_H

#include "Checkpoint/SavedWeights.h"
#include "Runtime/Masters.h"
#include "Runtime/Team.h"
#include "Runtime/Weights.h"
#include "Runtime/World.h"

namespace diecast {

/// Gives a tensor for each parameter, and then one for each resident, from the
/// checkpoint or else the artifact's constants. Throws Error.
SavedWeights findWeights(const Artifact &artifact, const std::string &path);

/// Fills `masters` too, if given. Collective. Throws Error.
LoadReport loadWeights(const schedule::Schedule &schedule,
                       const SavedWeights &saved, const Weights &weights,
                       World &world, const Team &team,
                       const Masters *masters = nullptr);

struct UpdateReport {
  /// 1 if any scale spans ranks.
  int64_t allReduces = 0;
  /// About this process's rows.
  std::vector<std::string> warnings;
};

/// Writes the slots of Masters::getForms, and no others. Collective. Throws
/// Error.
UpdateReport encodeMasters(const schedule::Schedule &schedule,
                           const Masters &masters, const Weights &weights,
                           World &world, const Team &team);

} // namespace diecast

#endif // DIECAST_LIB_RUNTIME_LOADER_H
