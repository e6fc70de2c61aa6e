// Executes a schedule as one rank on a GPU.

#ifndef DIECAST_LIB_RUNTIME_CUDA_GPUEXECUTOR_H
#define DIECAST_LIB_RUNTIME_CUDA_GPUEXECUTOR_H

#include "CUDA/CallerTensors.h"
#include "CUDA/GatherStream.h"
#include "CUDA/Launcher.h"
#include "CUDA/Program.h"

namespace diecast::cuda {

/// Kernels run in order on one stream, and gathers on a second. A run may
/// borrow the caller's stream for the first. Members throw Error.
class GpuExecutor {
public:
  GpuExecutor(const Fabric &fabric, const ModelPlan &modelPlan, int64_t rank);
  GpuExecutor(const GpuExecutor &) = delete;
  ~GpuExecutor();

  /// Copies this rank's rows of some parameters, but no padding.
  void uploadParameters(const Weights &weights,
                        std::span<const schedule::ParameterId> ids);
  /// Has the next run decode vectors of weights again. It must follow any
  /// change of any rank's weights.
  void dropKeptResults() { hasKeptResults = false; }
  /// Queues a copy before the kernels that follow. It needs the Scope.
  void upload(CUdeviceptr destination, const void *source, int64_t bytes) const;
  /// Returns once the bytes have arrived, as the kernels queued so far leave
  /// them.
  void download(void *destination, CUdeviceptr source, int64_t bytes) const;

  /// These find memory for the tensors. The first throws the failure of an
  /// earlier run, if that has been reported meanwhile.
  void prepare(std::shared_ptr<const GpuPlan> plan, BoundInputs inputs);
  void setOutputs(std::span<void *const> destinations);
  void setLateInput(size_t input, const void *data);

  /// The stream for a run that is `given` this one, or none. It throws if the
  /// caller is capturing that stream, and then leaves the capture as it was.
  CUstream chooseStream(std::optional<CUstream> given) const;
  /// Begins a run, whose steps are then queued in their order.
  void start(CUstream stream, bool repeatsInputs, StepRange range);
  void queue(size_t position);
  /// Whether the run is nothing but kernels. `queueAll` can then take the place
  /// of `queue`, and launches them as a graph.
  bool hasOnlyKernels() const;
  void queueAll();
  /// Queues the outputs' copies, and gives the caller's stream back.
  void end(bool isWaitedFor, StepRange range);
  /// In its place, after an error of the driver. It does not throw, and leaves
  /// a kernel's failure for throwFailure.
  void breakOff();

  /// Between runs: has `finish` wait for what `other` has queued too.
  void follow(const GpuExecutor &other);
  /// Waits for all that is queued.
  void finish();
  /// Then throws the first failure that a kernel has recorded, if one has.
  void throwFailure();

  int64_t getRank() const { return rank; }
  CUstream getComputeStream() const { return compute; }
  CUstream getTransferStream() const { return gathers.get(); }
  CUdeviceptr getAddress(schedule::BufferId id) const {
    return addresses.buffers[id];
  }
  const GpuPlan &getPlan() const { return *plan; }
  const CallerTensors &getTensors() const { return tensors; }
  /// These two are of the latest run.
  int64_t getArenaBytes() const;
  int64_t getLinkBytes() const;

  /// Fetches them on the first call after a run.
  std::vector<TensorView> getOutputs();

private:
  void moveTo(CUstream stream);
  /// For when queued work may have been lost, or have gone wrong.
  void forgetDeviceContents();
  std::string takeFailure();

  const Fabric &fabric;
  const schedule::Schedule &schedule;
  const Dataflow &dataflow;
  int64_t rank;
  const Device &device;
  const Driver &driver;

  Addresses addresses;
  CallerTensors tensors;
  DeviceMemory activations, staging, flags;
  /// Between runs, `compute` is `own`, which follows all earlier work. That
  /// keeps runs on different streams from sharing the arena at once.
  Owned<CUstream> own;
  CUstream compute;
  Owned<CUevent> handover;
  RunStatus status;
  GatherStream gathers;
  Program program;
  /// After `program`, since its graphs name that one's kernel.
  Launcher launcher;
  /// Filled for one run at a time.
  std::vector<const KernelCall *> calls;

  std::shared_ptr<const GpuPlan> plan;
  /// Whether the arena has the results of the kept steps, and whether the
  /// latest run made them.
  bool hasKeptResults = false;
  bool runsKeptSteps = true;
  /// Since failures were last looked for.
  int64_t uncheckedRuns = 0;
  std::vector<Memory> outputs;
  bool hasFetchedOutputs = false;
};

} // namespace diecast::cuda

#endif // DIECAST_LIB_RUNTIME_CUDA_GPUEXECUTOR_H
