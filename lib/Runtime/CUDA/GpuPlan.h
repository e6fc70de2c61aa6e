// Which kernels run and which parameters are staged, for given input shapes.

#ifndef DIECAST_LIB_RUNTIME_CUDA_GPUPLAN_H
#define DIECAST_LIB_RUNTIME_CUDA_GPUPLAN_H

#include "Runtime/CUDA/Fabric.h"
#include "Runtime/Plan.h"

namespace diecast::cuda {

struct LaunchPlan {
  schedule::KernelId kernel = 0;
  int64_t blocks = 0;
  std::vector<int64_t> sizes;
};

/// What becomes of a parameter while its group is held.
struct ParameterUse {
  schedule::ParameterId parameter = 0;
  /// How many times over its elements are read.
  double passes = 0;
  /// If it is staged: where in the gather's block the copy of the next rank's
  /// slot begins. Those of the ranks after it follow, `stride` apart.
  std::optional<int64_t> offset;
  int64_t stride = 0;
};

struct GatherPlan {
  /// Of its block of staging memory.
  int64_t offset = 0;
  /// In the order of first use.
  std::vector<ParameterUse> uses;
};

/// Ranks with the same input shapes share one.
struct GpuPlan : Plan {
  /// For each step: nothing, unless it is a GatherStart or launches blocks.
  std::vector<std::variant<std::monostate, GatherPlan, LaunchPlan>> steps;
  int64_t stagingBytes = 0;
  int64_t stagedParameters = 0;
};

/// Throws Error if the model cannot take inputs of these shapes.
GpuPlan makeGpuPlan(const Fabric &fabric, ModelPlan &modelPlan,
                    const InputShapes &shapes);

} // namespace diecast::cuda

#endif // DIECAST_LIB_RUNTIME_CUDA_GPUPLAN_H
