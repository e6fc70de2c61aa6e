// Loads an artifact once, and runs it many times on tensors in memory.

#ifndef DIECAST_RUNTIME_SESSION_H
#define DIECAST_RUNTIME_SESSION_H

#include "diecast/Artifact/Artifact.h"
#include "diecast/Distributed/GatherMode.h"
#include "diecast/Distributed/PeerError.h"
#include "diecast/Numerics/Tensor.h"

#include <functional>
#include <memory>

namespace diecast {

class Collectives;

struct SessionOptions {
  /// 0 takes the size of the MPI job, or else the artifact's default.
  int64_t ranks = 0;
  GatherMode gather = GatherMode::Auto;
  /// 0 takes the cores that this process may use.
  int64_t threads = 0;
  /// Run a GPU artifact on the simulator, with one device for each rank.
  bool simulate = false;
  /// The GPU of this process's first rank; its others take the next ones. By
  /// default that of the calling thread's CUDA context. Under mpirun, or with
  /// no context, it is the process's place on its host.
  std::optional<int> device = std::nullopt;
  /// If set, this process is one rank of the job that these reach, whatever
  /// launched it.
  std::shared_ptr<Collectives> collectives = nullptr;
};

struct RunOptions {
  /// For each local rank, the CUstream that its work is queued on. If there are
  /// none, a rank with tensors on its GPU takes CUDA's default stream.
  std::span<void *const> streams = {};
  /// If false, a run on a GPU returns once it is queued, unless it needs the
  /// host: for a destination there, an input in pinned memory, gradients or
  /// NCCL. If it then fails, it fills its destinations other than states with
  /// one bits, which are NaN, and `wait` or a later call throws.
  bool waits = true;
  /// The inputs have not changed since the latest run, so none is copied again.
  bool repeatsInputs = false;
  /// Asked ten times a second, on the calling thread. If it returns true the
  /// run throws Error. It must not throw, or call this session.
  std::function<bool()> isInterrupted = {};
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
  int deviceIndex = 0;
  /// What it is predicted to fetch from other GPUs.
  int64_t linkBytes = 0;
  int64_t stagedParameters = 0;
  /// A JSON object about all of this process's ranks, from setInputs or a
  /// repeated run on, or about taking weights from memory if that came last.
  /// It leaves out loading files. Empty on hardware.
  std::string simulatorCounters;

  /// These are for training, and of the latest run.
  int64_t reduceScatters = 0;
  /// Those that shared scales, if the run encoded the masters again.
  int64_t allReduces = 0;
  /// What that clipped in this process's rows.
  std::vector<std::string> warnings = {};
  /// What this process's first rank holds beside `weightBytes`.
  int64_t masterBytes = 0;
};

/// One rank's rows of a trainable parameter, dense.
struct MasterShard {
  /// The parameter's name, then its aliases.
  std::vector<std::string> names;
  std::vector<int64_t> wholeShape;
  /// The whole shape, but for its rows, of which there may be none.
  std::vector<int64_t> shape;
  int64_t firstRow = 0;
  /// The most that a rank has, which is the same on all.
  int64_t rowsPerRank = 1;
  /// False for a scalar. Every rank then has all of it and of its gradient, and
  /// the ranks of one process have the same `data`.
  bool isSharded = true;
  DType type = DType::F32;
  /// In the host's memory and not null, until Session::moveMasters.
  void *data = nullptr;
};

struct ArrangedScales {
  /// With the layout's padding.
  std::vector<int64_t> shape;
  /// One E8M0 byte for each position, in the layout's order.
  std::vector<std::byte> bytes;
};

struct LoadReport {
  /// About all ranks' rows, and the same in every process.
  std::vector<std::string> warnings;
  /// The files that make up the weights.
  std::vector<std::filesystem::path> files;
};

/// This process's ranks: all of them, or one under mpirun. There, every process
/// must make the same calls in the same order, and a call that throws Error on
/// one throws on all. No call changes the thread's CUDA context.
class Session {
public:
  /// `artifact` must outlive the session.
  Session(const Artifact &artifact, const SessionOptions &options);
  ~Session();

  /// The ranks that belong to this process.
  const std::vector<int64_t> &getLocalRanks() const;

  /// Reads and encodes these ranks' rows. `path` is a safetensors file, an
  /// index file or a folder; it may be empty if the model needs no weights.
  ///
  /// This and the next two wait for the runs that are queued. If one of them
  /// refuses its input, the session keeps the weights that it had.
  LoadReport loadWeights(const std::string &path);

  /// The same from memory, matched and checked as a checkpoint's tensors are.
  /// Each is whole, on the host or on a local rank's GPU, where kernels then
  /// encode it. They are read after the work that is queued on `streams`, which
  /// are as in RunOptions, and are not needed once this returns.
  LoadReport setWeights(std::span<const TensorView> tensors,
                        std::span<void *const> streams = {});

  /// The same for some of the weights, while the others stay. A tensor that is
  /// not the model's is an error, and so is a prefix added to a name.
  LoadReport replaceWeights(std::span<const TensorView> tensors,
                            std::span<void *const> streams = {});

  /// Writes all ranks' weights to one safetensors file, whole or not at all:
  /// masters as they are stored, and the rest as they are gathered, with their
  /// scales. loadWeights gives any number of ranks the same bits from it. Under
  /// mpirun the first process writes it, and any other that gives a `path`.
  void saveWeights(const std::string &path);

  /// Checks each local rank's inputs, matched by name, and plans its memory.
  /// Each run reads their data, which is on the host or on the rank's GPU. A
  /// state must overlap no other input. Tensors that the model does not take
  /// are not read.
  void setInputs(std::span<const std::vector<TensorView>> inputs);

  /// After setInputs: what getOutputs will give, with null for the data.
  std::vector<TensorView> describeOutputs(int64_t rank) const;

  /// Until the next setInputs, makes runs write each of the model's own outputs
  /// to the caller's memory, or for null to the session's. Memory takes no copy
  /// if it is aligned to 64 bytes for the CPU, or is on the rank's GPU and
  /// aligned to 128. An output may go where an input starts, which is how a
  /// state is updated in place; any other overlap is an error. Processes need
  /// not call it alike.
  void setOutputs(int64_t rank, std::span<void *const> destinations);

  /// Executes the schedule on each local rank. If it throws, destinations hold
  /// nothing of use.
  void run(const RunOptions &options = {});

  /// The two passes of a training step apart. The first gives the model's own
  /// outputs, and computes no gradient. The second must come next, with the
  /// inputs and destinations as they were, but for the parameters' gradients'.
  ///
  /// For each local rank, `outputGradients` has those that `setInputs` was not
  /// given, on the host or the rank's GPU. One that it lacks too is zeros.
  void runForward(const RunOptions &options = {});
  void runBackward(std::span<const std::vector<TensorView>> outputGradients,
                   const RunOptions &options = {});

  /// Waits for the runs that are queued, and throws Error if one has failed.
  /// `isInterrupted` is as in RunOptions. Processes need not call it alike.
  void wait(const std::function<bool()> &isInterrupted = {});

  /// Valid after `run`, until the next call that is not const. They are in the
  /// host's memory: the first call after a run fetches them from a GPU.
  /// A `grad.NAME` for each master follows the model's own: this rank's rows of
  /// the mean over ranks, with the master's shape and dtype.
  std::vector<TensorView> getOutputs(int64_t rank) const;

  /// Empty unless the model has gradients. `loadWeights` fills them. They may
  /// be written between calls, and markMastersChanged must then follow.
  std::vector<MasterShard> getMasters(int64_t rank) const;

  /// Moves the masters, once, to the caller's memory on the GPU, where kernels
  /// then encode them. A run reads them after the work on its stream, and other
  /// calls after all of the GPU's. `places` are in the order of getMasters, and
  /// must last as long as the session is used. The process must have one rank.
  void moveMasters(std::span<void *const> places);

  /// A hash of those, as the work on the CUstream `stream` leaves them. It is
  /// computed on the GPU. Processes need not call it alike.
  uint64_t hashMovedMasters(void *stream);

  /// Makes the next run encode the gathered forms from the masters, in every
  /// process if any one has called this. Processes need not call it alike.
  void markMastersChanged();

  /// Makes later runs write each of `rank`'s gradients to the caller's memory,
  /// in the order of getMasters. Null, or an empty list, takes the session's
  /// own, on the host. If the process has one rank, they may instead all be on
  /// its GPU. Processes need not call it alike.
  void setGradientDestinations(int64_t rank,
                               std::span<void *const> destinations);

  /// Copies all ranks' rows of the master at `position` in getMasters, to the
  /// host.
  void gatherMaster(size_t position, void *whole);

  /// All the mxfp8 scales that the parameter `name` is gathered with (or its
  /// copy for the backward pass), in a vendor's layout such as `cuda` or `hip`.
  ArrangedScales gatherScales(const std::string &name,
                              const std::string &layout, bool backward = false);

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
