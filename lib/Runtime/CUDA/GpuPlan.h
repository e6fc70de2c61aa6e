// Which kernels run and which parameters are staged, for given input shapes.

#ifndef DIECAST_LIB_RUNTIME_CUDA_GPUPLAN_H
#define DIECAST_LIB_RUNTIME_CUDA_GPUPLAN_H

#include "CUDA/Fabric.h"
#include "Plan/Plan.h"

namespace diecast::cuda {

struct LaunchPlan {
  schedule::KernelId kernel = 0;
  int64_t blocks = 0;
  /// In GpuPlan::sizes.
  size_t firstSize = 0, numSizes = 0;
};

/// What becomes of a parameter while its group is held.
struct ParameterUse {
  schedule::ParameterId parameter = 0;
  /// How many times over its elements are read.
  double passes = 0;
  /// Whether only kept steps read it, so that most runs do not.
  bool isForKeptSteps = true;
  /// If it is staged: where in the gather's block the copy of the next rank's
  /// slot begins. Those of the ranks after it follow, `stride` apart.
  std::optional<int64_t> offset;
  int64_t stride = 0;
};

struct GatherPlan {
  schedule::GroupId group = 0;
  /// Of its block of staging memory.
  int64_t offset = 0;
  /// In the order of first use.
  std::vector<ParameterUse> uses;
};

/// A position in GpuPlan::gathers.
using GatherId = size_t;

/// Ranks with the same input shapes share one.
struct GpuPlan : Plan {
  std::span<const int64_t> getSizes(const LaunchPlan &launch) const {
    return std::span(sizes).subspan(launch.firstSize, launch.numSizes);
  }

  /// Whether both have the same copies, and the shards in the same places.
  bool gathersAs(const GpuPlan &other) const;

  /// For each step: nothing, unless it is a GatherStart or launches blocks.
  std::vector<std::variant<std::monostate, GatherId, LaunchPlan>> steps;
  std::vector<GatherPlan> gathers;
  /// Of all launches, end to end.
  std::vector<int64_t> sizes;
  int64_t stagingBytes = 0;
  int64_t stagedParameters = 0;
};

/// Throws Error if the model cannot take inputs of these shapes.
GpuPlan makeGpuPlan(const Fabric &fabric, ModelPlan &modelPlan,
                    const InputShapes &shapes);

} // namespace diecast::cuda

#endif // DIECAST_LIB_RUNTIME_CUDA_GPUPLAN_H
