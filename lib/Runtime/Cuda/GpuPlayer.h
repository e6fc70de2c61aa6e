// Plays a schedule as one rank on a GPU.

#ifndef DIECAST_LIB_RUNTIME_CUDA_GPUPLAYER_H
#define DIECAST_LIB_RUNTIME_CUDA_GPUPLAYER_H

#include "Runtime/Cuda/Program.h"
#include "diecast/Artifact/GpuABI.h"

namespace diecast::cuda {

/// Kernels run in order on one stream, and gathers on a second. Members throw
/// Error.
class GpuPlayer {
public:
  GpuPlayer(const Fabric &fabric, int64_t rank);
  GpuPlayer(const GpuPlayer &) = delete;

  /// Copies this rank's rows and all that is whole, but no padding.
  void uploadWeights(const Weights &weights);
  /// The same for some parameters alone.
  void uploadParameters(const Weights &weights,
                        std::span<const schedule::ParameterId> ids);
  /// Returns once the bytes have arrived, as the kernels queued so far leave
  /// them.
  void download(void *destination, CUdeviceptr source, int64_t bytes) const;

  /// Uploads the inputs and the tables, so that a run allocates nothing.
  void prepare(std::shared_ptr<const GpuPlan> plan, const BoundInputs &inputs);

  /// Begins a run, whose steps are then queued in their order.
  void start();
  void queue(size_t position);
  /// Waits for all that is queued.
  void finish();
  /// The message of the first failure that a kernel recorded, if one did and
  /// the device can still be read. It does not throw.
  std::optional<std::string> findFailure();

  int64_t getRank() const { return rank; }
  CUstream getComputeStream() const { return compute.get(); }
  CUstream getTransferStream() const { return transfer.get(); }
  CUdeviceptr getAddress(schedule::BufferId id) const {
    return addresses.buffers[id];
  }
  const GpuPlan &getPlan() const { return *plan; }
  int64_t getLinkBytes() const { return program.linkBytes; }

  /// Fetches them on the first call after a run.
  std::vector<TensorView> getOutputs() const;

private:
  void upload(CUdeviceptr destination, const void *source, int64_t bytes);
  void placeBuffers(const BoundInputs &bound);

  void startGather(schedule::GroupId group, const std::vector<Copy> &copies);
  void queueCopy(const Copy &copy);
  void waitForGather(schedule::GroupId group);
  void launch(const LaunchPlan &planned, BoundStep &bound);

  const Fabric &fabric;
  const schedule::Schedule &schedule;
  int64_t rank;
  const Device &device;
  const Driver &driver;
  /// False if kernels are left to wait for each shard's flag.
  bool waitsForWholeGathers;
  gpuabi::Status freshStatus;

  DeviceMemory inputs, activations, staging, tables;
  Owned<CUstream> compute, transfer;
  /// Recorded when the kernels before a gather are done with staging memory.
  Owned<CUevent> vacated;
  struct Gather {
    Owned<CUevent> done;
    /// True until the compute stream has been told to wait for it.
    bool isPending = false;
  };
  /// For each group.
  std::vector<Gather> gathers;

  std::shared_ptr<const GpuPlan> plan;
  Addresses addresses;
  Program program;
  uint64_t epoch = 0;
  /// False if a run may have left a failure or tickets in it.
  bool statusIsFresh = false;
  mutable std::vector<Memory> outputs;
  mutable bool hasFetchedOutputs = false;
};

} // namespace diecast::cuda

#endif // DIECAST_LIB_RUNTIME_CUDA_GPUPLAYER_H
