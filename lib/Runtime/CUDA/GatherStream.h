// The stream that gathers run on, beside a rank's kernels.

#ifndef DIECAST_LIB_RUNTIME_CUDA_GATHERSTREAM_H
#define DIECAST_LIB_RUNTIME_CUDA_GATHERSTREAM_H

#include "CUDA/Gathers.h"

namespace diecast::cuda {

/// Everything waits only for what was queued before it. So a run cannot
/// deadlock even where this and the kernels' stream, `compute`, share one
/// hardware queue. Members need the device's Scope, and throw Error.
class GatherStream {
public:
  GatherStream(const Fabric &fabric, const Device &device);

  CUstream get() const { return stream.get(); }

  /// Queues the copies, and raises their flags to `epoch`.
  void start(schedule::GroupId group, const std::vector<Copy> &copies,
             bool runsKeptSteps, uint32_t epoch, CUstream compute);

  /// These make `compute` wait for copies, unless it has been told to already.
  void awaitParameter(schedule::ParameterId id, CUstream compute) {
    await(parameters[id], compute);
  }
  void awaitGroup(schedule::GroupId id, CUstream compute) {
    await(groups[id], compute);
  }
  void awaitAll(CUstream compute);

private:
  struct Arrival {
    Owned<CUevent> event;
    /// True until the compute stream has been told to wait for it.
    bool isPending = false;
  };

  void expect(Arrival &arrival);
  void await(Arrival &arrival, CUstream compute);
  void queue(const Copy &copy, uint32_t epoch);

  const Fabric &fabric;
  const Device &device;
  const Driver &driver;
  Owned<CUstream> stream;
  Owned<CUevent> handover;
  std::vector<Arrival> groups, parameters;
};

} // namespace diecast::cuda

#endif // DIECAST_LIB_RUNTIME_CUDA_GATHERSTREAM_H
