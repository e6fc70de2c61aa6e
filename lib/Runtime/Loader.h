// Loads a checkpoint into a model's weights.

#ifndef DIECAST_LIB_RUNTIME_LOADER_H
#define DIECAST_LIB_RUNTIME_LOADER_H

#include "Runtime/Team.h"
#include "Runtime/Weights.h"
#include "Runtime/World.h"
#include "diecast/Checkpoint/Safetensors.h"

namespace diecast {

struct WeightSources {
  /// One for each parameter, and then one for each resident.
  std::vector<FileTensor> tensors;
  std::vector<std::filesystem::path> files;
};

/// Checks names, shapes and dtypes, from headers alone. Throws Error.
WeightSources findWeights(const schedule::Schedule &schedule,
                          const std::string &path);

/// Collective. Throws Error.
LoadReport loadWeights(const schedule::Schedule &schedule,
                       const std::string &path, const Weights &weights,
                       World &world, const Team &team);

} // namespace diecast

#endif // DIECAST_LIB_RUNTIME_LOADER_H
