// The copies of a rank's gathers, and where its kernels then find the shards.

#ifndef DIECAST_LIB_RUNTIME_CUDA_GATHERS_H
#define DIECAST_LIB_RUNTIME_CUDA_GATHERS_H

#include "CUDA/GpuPlan.h"

namespace diecast::cuda {

/// From `owner`'s weights to this rank's staging memory.
struct Copy {
  CUdeviceptr destination = 0;
  CUdeviceptr source = 0;
  int64_t bytes = 0;
  int64_t owner = 0;
  /// As in ParameterUse.
  bool isForKeptSteps = false;
  /// 0, or a flag to raise to the epoch afterwards.
  CUdeviceptr flag = 0;
  /// The parameter that has arrived whole once this copy has, if there is one.
  std::optional<schedule::ParameterId> completes = std::nullopt;
};

using ShardList = std::vector<gpuabi::Shard>;

struct BoundGather {
  /// Under NCCL there is one, which stands for an all-gather.
  std::vector<Copy> copies;
  /// For each of GatherPlan::uses.
  std::vector<ShardList> shards;
};

/// The most flags that any plan raises.
int64_t countFlags(const Fabric &fabric);

/// One for each of the plan's gathers. `flags` has room for countFlags of them,
/// none of which is ahead of the epoch.
std::vector<BoundGather> bindGathers(const Fabric &fabric, const GpuPlan &plan,
                                     int64_t rank, CUdeviceptr staging,
                                     CUdeviceptr flags);

/// Of a parameter that is in no group.
ShardList findWhole(const Fabric &fabric, schedule::ParameterId id,
                    int64_t rank);

/// What the rank is expected to fetch from other GPUs in a run.
int64_t countLinkBytes(const Fabric &fabric, const GpuPlan &plan, int64_t rank,
                       bool runsKeptSteps);

} // namespace diecast::cuda

#endif // DIECAST_LIB_RUNTIME_CUDA_GATHERS_H
