// Plays a schedule as one rank on a GPU.

#ifndef DIECAST_LIB_RUNTIME_CUDA_GPUPLAYER_H
#define DIECAST_LIB_RUNTIME_CUDA_GPUPLAYER_H

#include "Runtime/CUDA/CallerTensors.h"
#include "Runtime/CUDA/Program.h"

namespace diecast::cuda {

/// Kernels run in order on one stream, and gathers on a second. A run may
/// borrow the caller's stream for the first. Members throw Error.
class GpuPlayer {
public:
  GpuPlayer(const Fabric &fabric, int64_t rank);
  GpuPlayer(const GpuPlayer &) = delete;
  ~GpuPlayer();

  /// Copies this rank's rows and all that is whole, but no padding.
  void uploadWeights(const Weights &weights);
  /// The same for some parameters alone.
  void uploadParameters(const Weights &weights,
                        std::span<const schedule::ParameterId> ids);
  /// Returns once the bytes have arrived, as the kernels queued so far leave
  /// them.
  void download(void *destination, CUdeviceptr source, int64_t bytes) const;

  /// These find memory for the tensors. The first throws the failure of an
  /// earlier run, if that has been reported meanwhile.
  void prepare(std::shared_ptr<const GpuPlan> plan, BoundInputs inputs);
  void setOutputs(std::span<void *const> destinations);

  /// Begins a run, whose steps are then queued in their order.
  void start(std::optional<CUstream> stream, bool repeatsInputs);
  void queue(size_t position);
  /// Queues the outputs' copies, and gives the caller's stream back.
  void end(bool isWaitedFor);
  /// In its place, after an error of the driver. It does not throw, and leaves
  /// a kernel's failure for throwFailure.
  void breakOff();

  /// Waits for all that is queued.
  void finish();
  /// Then throws the first failure that a kernel has recorded, if one has.
  void throwFailure();

  int64_t getRank() const { return rank; }
  CUstream getComputeStream() const { return compute; }
  CUstream getTransferStream() const { return transfer.get(); }
  CUdeviceptr getAddress(schedule::BufferId id) const {
    return addresses.buffers[id];
  }
  const GpuPlan &getPlan() const { return *plan; }
  const CallerTensors &getTensors() const { return tensors; }
  int64_t getLinkBytes() const { return program.linkBytes; }

  /// Fetches them on the first call after a run.
  std::vector<TensorView> getOutputs();

private:
  void upload(CUdeviceptr destination, const void *source, int64_t bytes);
  /// Makes `later` wait for what is queued on `earlier`.
  void order(CUstream earlier, CUstream later);
  void moveTo(CUstream stream);
  void bind();
  std::string takeFailure();

  /// Copies on the transfer stream that kernels have to wait for.
  struct Arrival {
    Owned<CUevent> event;
    /// True until the compute stream has been told to wait for it.
    bool isPending = false;
  };
  void expect(Arrival &arrival);
  void await(Arrival &arrival);

  void startGather(schedule::GroupId group, const std::vector<Copy> &copies);
  void queueCopy(const Copy &copy);
  void launch(const LaunchPlan &planned, BoundStep &bound);

  const Fabric &fabric;
  const schedule::Schedule &schedule;
  int64_t rank;
  const Device &device;
  const Driver &driver;

  Addresses addresses;
  CallerTensors tensors;
  DeviceMemory activations, staging, tables, flags;
  /// Between runs, `compute` is `own`, which follows all earlier work. That
  /// keeps runs on different streams from sharing the arena at once.
  Owned<CUstream> own, transfer;
  CUstream compute;
  Owned<CUevent> handover;
  RunStatus status;
  /// For each group, and for each parameter.
  std::vector<Arrival> gathers, parameters;

  std::shared_ptr<const GpuPlan> plan;
  /// What `program` was bound for.
  std::shared_ptr<const GpuPlan> boundPlan;
  Addresses boundAddresses;
  Program program;
  uint64_t epoch = 0;
  /// Since failures were last looked for.
  int64_t uncheckedRuns = 0;
  std::vector<Memory> outputs;
  bool hasFetchedOutputs = false;
};

} // namespace diecast::cuda

#endif // DIECAST_LIB_RUNTIME_CUDA_GPUPLAYER_H
