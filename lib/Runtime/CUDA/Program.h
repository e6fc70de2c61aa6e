// A plan bound to one rank's addresses: all that a run queues.

#ifndef DIECAST_LIB_RUNTIME_CUDA_PROGRAM_H
#define DIECAST_LIB_RUNTIME_CUDA_PROGRAM_H

#include "Runtime/CUDA/GpuPlan.h"

namespace diecast::cuda {

/// From `owner`'s weights to this rank's staging memory.
struct Copy {
  CUdeviceptr destination = 0;
  CUdeviceptr source = 0;
  int64_t bytes = 0;
  int64_t owner = 0;
  /// 0, or a flag to raise to the epoch afterwards.
  CUdeviceptr flag = 0;
  /// The parameter that has arrived whole once this copy has, if there is one.
  std::optional<schedule::ParameterId> completes = std::nullopt;
};

struct BoundStep {
  /// Of a GatherStart. Under NCCL there is one, which stands for an all-gather.
  std::vector<Copy> copies;
  /// Of a Launch: its arguments, and the list of them that the driver takes.
  std::vector<uint64_t> values;
  std::vector<void *> arguments;
};

struct Program {
  std::vector<BoundStep> steps;
  /// To be uploaded: the tables of shards and the tensor maps.
  std::vector<std::byte> tables;
  /// What this rank is expected to fetch from other cards in a run.
  int64_t linkBytes = 0;
};

struct Addresses {
  /// For each buffer.
  std::vector<CUdeviceptr> buffers;
  CUdeviceptr staging = 0;
  CUdeviceptr tables = 0;
  CUdeviceptr status = 0;
  /// Room for countFlags of them, none of which is ahead of the epoch.
  CUdeviceptr flags = 0;
  /// On the host. Launches take their epoch from here.
  uint64_t *epoch = nullptr;

  bool operator==(const Addresses &) const = default;
};

/// The most flags that any plan raises.
int64_t countFlags(const Fabric &fabric);

/// The rank's device must be selected. Throws Error.
Program bindProgram(const Fabric &fabric, const GpuPlan &plan, int64_t rank,
                    const Addresses &addresses);

} // namespace diecast::cuda

#endif // DIECAST_LIB_RUNTIME_CUDA_PROGRAM_H
