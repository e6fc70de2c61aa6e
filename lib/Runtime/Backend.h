// What a session needs of a target.

#ifndef DIECAST_LIB_RUNTIME_BACKEND_H
#define DIECAST_LIB_RUNTIME_BACKEND_H

#include "Runtime/Inputs.h"
#include "Runtime/Team.h"
#include "Runtime/World.h"

namespace diecast {

/// Holds the weights of this process's ranks, and plays the schedule on them. A
/// `position` is one in World::getLocalRanks. Members throw Error.
class Backend {
public:
  virtual ~Backend() = default;

  /// Collective.
  virtual LoadReport loadWeights(const std::string &path) = 0;

  /// Finds memory for everything, so that `run` allocates nothing.
  virtual void prepare(size_t position, BoundInputs inputs) = 0;

  /// Plays on every local rank. It is called inside World::together.
  virtual void run() = 0;

  virtual std::vector<TensorView> getOutputs(size_t position) const = 0;

  /// All but the ranks and the threads.
  virtual SessionFigures getFigures(bool hasRun) const = 0;
};

/// Both are collective.
std::unique_ptr<Backend> createCpuBackend(const Artifact &artifact,
                                          const SessionOptions &options,
                                          World &world, const Team &team);
std::unique_ptr<Backend> createCudaBackend(const Artifact &artifact,
                                           const SessionOptions &options,
                                           World &world, const Team &team);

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
