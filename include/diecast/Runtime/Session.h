// Loads an artifact once, and runs it many times on tensors in memory.

#ifndef DIECAST_RUNTIME_SESSION_H
#define DIECAST_RUNTIME_SESSION_H

#include "diecast/Artifact/Artifact.h"
#include "diecast/Numerics/Tensor.h"
#include "diecast/Support/Error.h"

#include <functional>
#include <memory>

namespace diecast {

/// How ranks get at each other's rows: by reading the owner's memory, by an
/// all-gather per group or, on GPUs, by copies that kernels wait for shard by
/// shard. Auto is Collective unless ranks can read each other's memory; then it
/// is Direct, or on GPUs Staged for the parameters that are read more than
/// once.
enum class GatherMode : uint8_t { Auto, Direct, Collective, Staged };

/// A fault of an MPI job, which its first process reports.
class PeerError : public Error {
public:
  using Error::Error;
};

struct SessionOptions {
  /// 0 takes the size of the MPI job, or else the artifact's default.
  int64_t ranks = 0;
  GatherMode gather = GatherMode::Auto;
  /// 0 takes the cores that this process may use.
  int64_t threads = 0;
  /// Run a GPU artifact on the simulator, with one device for each rank.
  bool simulate = false;
};

struct SessionFigures {
  int64_t ranks = 1;
  int64_t threads = 1;
  /// Empty on a GPU.
  std::string_view isa;
  /// Never Auto: that is Staged if the latest run staged any parameter.
  GatherMode gather = GatherMode::Direct;
  /// What one rank holds, padding included.
  int64_t weightBytes = 0;
  /// Of this process's first rank, in its latest run.
  int64_t arenaBytes = 0;
  int64_t allGathers = 0;
  int64_t gatheredBytes = 0;

  /// The rest is for GPUs, and of that rank and run too.
  std::string device;
  /// What it is predicted to fetch from other cards.
  int64_t linkBytes = 0;
  int64_t stagedParameters = 0;
  /// A JSON object about all of this process's ranks. Empty on hardware.
  std::string simulatorCounters;
};

struct LoadReport {
  /// About all ranks' rows, and the same in every process.
  std::vector<std::string> warnings;
  /// The files that make up the weights.
  std::vector<std::filesystem::path> files;
};

/// This process's ranks: all of them, or one under mpirun. There, every process
/// must make the same calls in the same order, and a call that throws Error on
/// one throws on all.
class Session {
public:
  /// `artifact` must outlive the session.
  Session(const Artifact &artifact, const SessionOptions &options);
  ~Session();

  /// The ranks that this process plays.
  const std::vector<int64_t> &getLocalRanks() const;

  /// Reads and encodes these ranks' rows. `path` is a safetensors file, an
  /// index file or a folder; it may be empty if the model needs no weights.
  LoadReport loadWeights(const std::string &path);

  /// Checks each local rank's inputs, matched by name, and plans its memory.
  /// Their data must stay valid until the next call. Tensors that the model
  /// does not take are not read.
  void setInputs(std::span<const std::vector<TensorView>> inputs);

  /// Plays the schedule on each local rank.
  void run();

  /// Valid after `run`, until the next call that is not const. They are in the
  /// host's memory: the first call after a run fetches them from a GPU.
  std::vector<TensorView> getOutputs(int64_t rank) const;

  SessionFigures getFigures() const;

  /// Does work of the caller's own, such as reading files, so that an Error in
  /// one process ends it in all. `work` must call only const members.
  void together(const std::function<void()> &work);

private:
  struct State;
  std::unique_ptr<State> state;
};

} // namespace diecast

#endif // DIECAST_RUNTIME_SESSION_H
