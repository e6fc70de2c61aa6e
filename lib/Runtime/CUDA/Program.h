// A plan bound to one rank's addresses: all that a run queues.

#ifndef DIECAST_LIB_RUNTIME_CUDA_PROGRAM_H
#define DIECAST_LIB_RUNTIME_CUDA_PROGRAM_H

#include "CUDA/Gathers.h"
#include "CUDA/Tables.h"
#include "CUDA/UpdateKernel.h"

namespace diecast::cuda {

struct Addresses {
  /// For each buffer.
  std::vector<CUdeviceptr> buffers;
  CUdeviceptr staging = 0;
  CUdeviceptr status = 0;
  /// As bindGathers takes them.
  CUdeviceptr flags = 0;
};

/// It lasts from run to run, and redoes only what a new plan or new addresses
/// change. Members need the device's Scope, and throw Error.
class Program {
public:
  Program(const Fabric &fabric, int64_t rank);

  /// Binds a run, and queues the upload of the tables that are new to the GPU.
  void bind(const std::shared_ptr<const GpuPlan> &plan,
            const Addresses &addresses, bool runsKeptSteps, CUstream stream);
  /// For when queued work may have been lost.
  void forgetTables();

  /// The rest is about the run that was bound last.
  const KernelCall &getCall(size_t step) const { return steps[step].call; }
  const std::vector<Copy> &getCopies(size_t gather) const {
    return gathers[gather].copies;
  }
  /// Whether any gather copies. If none does, no kernel reads a flag.
  bool hasCopies() const { return isCopying; }
  uint32_t getEpoch() const { return epoch; }

private:
  /// All that a launch's tables depend on, beside the gathers.
  struct TableKey {
    schedule::KernelId kernel = 0;
    CUdeviceptr input = 0;
    int64_t inputBytes = 0;

    bool operator==(const TableKey &) const = default;
  };

  struct BoundStep {
    KernelCall call;
    /// What the next two were made for, unless they are out of date.
    std::optional<TableKey> key;
    /// For each parameter that it reads.
    std::vector<CUdeviceptr> shardTables;
    std::optional<CUdeviceptr> mapTable;
  };

  void dropKeys();
  void bindSteps(const Addresses &addresses);
  void bindLaunch(size_t position, const LaunchPlan &launch,
                  const Addresses &addresses);
  void bindTables(const schedule::Launch &step, const TableKey &key,
                  BoundStep &bound);
  ShardList findShards(schedule::ParameterId id) const;

  const Fabric &fabric;
  const schedule::Schedule &schedule;
  int64_t rank;
  const Device &device;
  Tables tables;
  /// Only if the schedule has an Update.
  std::optional<UpdateKernel> updateKernel;

  std::shared_ptr<const GpuPlan> plan;
  CUdeviceptr staging = 0;
  std::vector<BoundGather> gathers;
  /// For each group, its latest gather as of the step that is being bound.
  std::vector<size_t> held;
  std::vector<BoundStep> steps;
  bool isCopying = false;
  /// It counts the runs that copy.
  uint32_t epoch = 0;
};

} // namespace diecast::cuda

#endif // DIECAST_LIB_RUNTIME_CUDA_PROGRAM_H
