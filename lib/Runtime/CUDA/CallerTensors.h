// Borrows one rank's inputs and destinations, or copies them.

#ifndef DIECAST_LIB_RUNTIME_CUDA_CALLERTENSORS_H
#define DIECAST_LIB_RUNTIME_CUDA_CALLERTENSORS_H

#include "CUDA/Pointers.h"
#include "CUDA/RunStatus.h"
#include "Inputs.h"
#include "Plan/Plan.h"
#include "Training/Passes.h"

namespace diecast::cuda {

/// Kernels use the caller's memory where it is on their GPU and aligned.
/// Members need the device's Scope, and throw Error.
class CallerTensors {
public:
  /// It sets the `addresses` of the buffers of inputs and outputs, and of the
  /// parts of updates.
  CallerTensors(const ModelPlan &modelPlan, const Device &device,
                std::vector<CUdeviceptr> &addresses);

  /// Outputs then go nowhere but to the arena. `plan` must last until the next
  /// call.
  void setInputs(const Plan &plan, CUdeviceptr arena, BoundInputs inputs);
  void setOutputs(std::span<void *const> destinations);
  /// An input that was given with no data is zeros. This has runs copy it from
  /// `data` instead, or for null makes it zeros again.
  void setLateInput(size_t input, const void *data);
  /// Before a run. Only now is it known which states work in place, and so
  /// need no memory for their new values.
  void placeStates();
  /// What the others take.
  int64_t getStateBytes() const { return stateBytes; }

  bool isAnyOnDevice() const;
  /// Whether a run must have ended before the caller gets the host's memory
  /// back.
  bool holdsHostMemory() const;

  /// These queue the copies before a run's steps, and after them.
  void queueInputs(CUstream stream) const;
  void queueOutputs(CUstream stream, StepRange range) const;
  /// Queues RunStatus::report, for each destination but those of states.
  void queueReports(const RunStatus &status, CUstream stream) const;
  /// Once a run has ended well, fills the destinations on the host.
  void deliver(StepRange range) const;

private:
  struct Tensor {
    schedule::BufferId buffer = 0;
    CUdeviceptr address = 0;
    int64_t bytes = 0;
    Place place = Place::Nowhere;
    /// In `copies` or `results`, if it has room there.
    std::optional<int64_t> offset = std::nullopt;

    bool isOnHost() const {
      return place == Place::Pageable || place == Place::Pinned;
    }
    bool isUsableInPlace() const;
  };

  Tensor locate(const std::string &name, schedule::BufferId buffer,
                const void *data) const;
  bool canWriteTo(const Tensor &destination) const;

  const schedule::Schedule &schedule;
  const Dataflow &dataflow;
  const Device &device;
  const Driver &driver;
  std::vector<CUdeviceptr> &addresses;
  /// For each output.
  std::vector<bool> isState;

  const Plan *plan = nullptr;
  CUdeviceptr arena = 0;
  BoundInputs bound;
  std::vector<Tensor> inputs, outputs;
  /// Of the inputs that kernels cannot read where they lie.
  DeviceMemory copies;
  /// For each input, the bytes that it has there.
  std::vector<int64_t> rooms;
  /// Stands for the last part of the arena.
  DeviceMemory states;
  int64_t stateBytes = 0;
  /// Outputs on their way to the host, so that one wait serves for all.
  DeviceMemory results;
};

} // namespace diecast::cuda

#endif // DIECAST_LIB_RUNTIME_CUDA_CALLERTENSORS_H
