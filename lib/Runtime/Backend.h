// What a session needs of a target.

#ifndef DIECAST_LIB_RUNTIME_BACKEND_H
#define DIECAST_LIB_RUNTIME_BACKEND_H

#include "Inputs.h"
#include "Plan/Plan.h"
#include "Training/Gradients.h"
#include "Training/Passes.h"
#include "Weights/Loader.h"
#include "diecast/Distributed/World.h"
#include "diecast/Runtime/Session.h"
#include "diecast/Support/ThreadPool.h"

namespace diecast {

/// Holds the weights of this process's ranks, and executes the schedule on
/// them. A `position` is one in World::getLocalRanks. Members throw Error.
class Backend {
public:
  virtual ~Backend() = default;

  /// Makes the caller's `tensors` in memory readable. `streams` are as in
  /// Session::setWeights.
  virtual void locateWeights(Checkpoint & /*tensors*/,
                             std::span<void *const> /*streams*/) {}

  /// If it `keepsOld` weights, an Error leaves them as they were. Collective.
  virtual LoadReport loadWeights(const FoundWeights &found, bool keepsOld) = 0;

  /// Finds memory for everything, so that `run` allocates nothing.
  virtual void prepare(size_t position, BoundInputs inputs) = 0;

  virtual const Plan &getPlan(size_t position) const = 0;

  /// Executes the steps on every local rank, inside World::together.
  virtual void run(const RunOptions &options, StepRange range) = 0;
  /// As Session::wait.
  virtual void wait() {}

  /// The schedule's, and then those of Gradients::view.
  virtual std::vector<TensorView> getOutputs(size_t position) = 0;

  /// Until the next `prepare`, has `run` write the schedule's outputs to the
  /// `destinations` that are not null, which Aliasing has checked.
  virtual void setOutputs(size_t position,
                          std::span<void *const> destinations) = 0;

  /// For a GPU, until the next `prepare`: the `input` that was bound with no
  /// data is read from `data`, or for null is zeros.
  virtual void setLateInput(size_t /*position*/, size_t /*input*/,
                            const void * /*data*/) {}

  /// All but the ranks, the threads and what encodeMasters reports.
  virtual SessionFigures getFigures(bool hasRun) const = 0;

  /// These are called only if the schedule has reductions. When `run`
  /// returns, the gradients are in their destinations.
  virtual const Masters &getMasters() const = 0;
  virtual Gradients &getGradients() = 0;
  virtual void setGradientDestinations(size_t position,
                                       std::span<void *const> destinations) {
    getGradients().setDestinations(position, destinations);
  }
  /// Collective. When it returns, every rank can read the new forms. Masters on
  /// a GPU are read after the work on `streams`, or with none after all of it.
  virtual UpdateReport encodeMasters(std::span<void *const> streams) = 0;

  /// As Session's, and called only for a GPU. The first is collective.
  virtual void moveMasters(std::span<void *const> /*places*/,
                           bool /*hasValues*/) {}
  virtual uint64_t hashMovedMasters(void * /*stream*/) { return 0; }

  /// Copies the WeightLayout::getStretch of a local rank, which is rank 0 for a
  /// parameter that is whole.
  virtual void readPlane(schedule::ParameterId id, size_t plane, int64_t rank,
                         std::byte *destination) const = 0;
  virtual void readResident(size_t position, std::byte *values) const = 0;
};

/// Both are collective.
std::unique_ptr<Backend> createCpuBackend(const Artifact &artifact,
                                          const SessionOptions &options,
                                          World &world, const ThreadPool &pool);
std::unique_ptr<Backend> createCudaBackend(const Artifact &artifact,
                                           const SessionOptions &options,
                                           World &world,
                                           const ThreadPool &pool);

/// Calls `work` with each of `count` positions, and blames an Error on its
/// rank. Under mpirun there is one, and `together` adds its rank.
template <typename Work> void forEachRank(size_t count, const Work &work) {
  for (size_t position = 0; position < count; ++position) {
    try {
      work(position);
    } catch (const Error &error) {
      throw Error(blameRank(position, error.what()));
    }
  }
}

/// Puts a step's place in the model before a message.
std::string locate(const std::string &place, std::string_view message);

/// The message for the one of a kernel's failures at `position`.
std::string describeFailure(const schedule::Kernel &kernel, size_t position,
                            const std::string &place);

} // namespace diecast

#endif // DIECAST_LIB_RUNTIME_BACKEND_H
