// Puts the runtime's parts together, and keeps ranks in step.

#include "diecast/Runtime/Session.h"

#include "Agreement.h"
#include "Backend.h"
#include "Plan/Aliasing.h"
#include "Training/OutputGradients.h"
#include "Weights/GatheredScales.h"
#include "Weights/Save.h"
#include "diecast/Artifact/GpuABI.h"
#include "diecast/Artifact/Verify.h"
#include "diecast/Distributed/Collectives.h"
#include "diecast/Distributed/Watchdog.h"
#include "diecast/Support/Interruption.h"
#include "diecast/Support/Text.h"

#include <unistd.h>

#include <utility>

namespace diecast {

/// OpenMP ends the process if it cannot start a thread.
constexpr int64_t maxThreads = 1024;

static void checkCount(const char *what, int64_t count, int64_t limit) {
  if (count < 0 || count > limit)
    throw Error(concat("expected 1 to ", limit, " ", what, ", found ", count));
}

static std::unique_ptr<World> createWorld(const schedule::Schedule &schedule,
                                          const SessionOptions &options) {
  std::unique_ptr<World> world;
  if (!options.collectives)
    refuseOtherLaunchers();
  if (options.collectives)
    world = joinLentWorld(options.collectives, readTimeout(defaultTimeout));
  else if (joinsMpiJob())
    world = joinMpiWorld(readTimeout(defaultTimeout));
  auto check = [&] {
    schedule::verify(schedule);
    checkCount("ranks", options.ranks, schedule::maxRanks);
    checkCount("threads", options.threads, maxThreads);
    if (world && options.ranks && options.ranks != world->getSize())
      throw Error(concat("--ranks is ", options.ranks, ", but mpirun started ",
                         world->getSize(), "; leave --ranks out"));
  };
  if (world) {
    world->together(check);
    return world;
  }
  check();
  return createLocalWorld(options.ranks ? options.ranks : schedule.ranks);
}

static bool holdsAllWeights(const Artifact &artifact) {
  try {
    findWeights(artifact, /*path=*/"");
    return true;
  } catch (const Error &) {
    return false;
  }
}

struct Session::State {
  const Artifact &artifact;
  const schedule::Schedule &schedule;
  std::unique_ptr<World> world;
  ThreadPool pool;
  std::unique_ptr<Backend> backend;
  bool hasWeights = schedule.parameters.empty() && schedule.residents.empty();
  bool hasInputs = false;
  bool hasOutputs = false;
  /// Of a model whose weights are constants, which are loaded at once.
  std::optional<LoadReport> constants = std::nullopt;
  bool mastersChanged = false;
  /// Of the encoding that the latest run was first to use, and of any since.
  UpdateReport update = {}, nextUpdate = {};
  Aliasing aliasing{schedule};
  /// For each local rank.
  std::vector<std::vector<GivenInput>> inputs = {};
  Passes passes{schedule};
  /// For each local rank.
  std::vector<OutputGradients> outputGradients = {};
  /// Whether the latest call was a forward pass, whose buffers are all there.
  bool awaitsBackward = false;
  bool isOnGpu = gpuabi::findTarget(schedule.target);
  pid_t process = getpid();

  /// CUDA's driver hangs or fails in a child of the process that started it.
  bool hasLostGpu() const { return isOnGpu && process != getpid(); }

  void checkProcess() const {
    if (hasLostGpu())
      throw Error(
          "this process was forked from the one that put the model on a GPU, "
          "and CUDA does not survive a fork; "
          "start it with the 'spawn' method or exec, and open the model there");
  }

  bool trains() const { return !schedule.reductions.empty(); }

  size_t getPosition(int64_t rank) const {
    size_t position = rank - world->getLocalRanks().front();
    if (position >= world->getLocalRanks().size())
      throw Error(concat("rank ", rank, " is not in this process"));
    return position;
  }

  static void require(bool holds, const char *what, const char *call) {
    if (!holds)
      throw Error(concat("cannot ", what, " before a call of ", call,
                         " has succeeded"));
  }

  void checkStreams(std::span<void *const> streams) const {
    if (size_t ranks = world->getLocalRanks().size();
        !streams.empty() && streams.size() != ranks)
      throw Error(concat("expected a stream for each of ", ranks,
                         " ranks, found ", streams.size()));
  }

  /// Both are collective.
  LoadReport load(const FoundWeights &found, Coverage coverage) {
    LoadReport report = backend->loadWeights(found, /*keepsOld=*/hasWeights);
    constants.reset();
    hasWeights = true;
    hasOutputs = awaitsBackward = false;
    // A master that stays may have been written since it was last encoded.
    mastersChanged &= coverage == Coverage::Some;
    return report;
  }

  LoadReport load(std::span<const TensorView> tensors,
                  std::span<void *const> streams, Coverage coverage) {
    checkProcess();
    FoundWeights found;
    world->together([&] {
      require(hasWeights || coverage == Coverage::All, "replace weights",
              "loadWeights or setWeights");
      checkStreams(streams);
      Checkpoint checkpoint = viewAsCheckpoint(tensors);
      backend->locateWeights(checkpoint, streams);
      found = findWeights(artifact, std::move(checkpoint), coverage);
    });
    return load(found, coverage);
  }

  /// Brings the gathered forms up to date. Collective.
  void beginRun(std::span<void *const> streams = {}) {
    mastersChanged = world->beginRun(mastersChanged);
    if (mastersChanged)
      nextUpdate = backend->encodeMasters(streams);
    awaitsBackward &= !mastersChanged;
    mastersChanged = false;
  }

  /// Those of one backward pass must not reach a later run on the same inputs.
  void dropOutputGradients() {
    checkProcess();
    std::ranges::for_each(outputGradients, &OutputGradients::drop);
  }

  void run(const RunOptions &options, StepRange range);
};

Session::Session(const Artifact &artifact, const SessionOptions &options) {
  std::unique_ptr<World> world = createWorld(artifact.schedule, options);
  checkAgreement(artifact, options, *world);
  int64_t cores = world->shareCores();
  state = std::make_unique<State>(
      artifact, artifact.schedule, std::move(world),
      ThreadPool(options.threads ? options.threads : cores));
  auto create = state->isOnGpu ? createCudaBackend : createCpuBackend;
  state->backend = create(artifact, options, *state->world, state->pool);
  if (!artifact.constants.empty() && holdsAllWeights(artifact))
    state->constants = {loadWeights("").warnings, {}};
}

Session::~Session() {
  if (state->hasLostGpu())
    std::ignore = state.release();
}

const std::vector<int64_t> &Session::getLocalRanks() const {
  return state->world->getLocalRanks();
}

LoadReport Session::loadWeights(const std::string &path) {
  if (state->constants && path.empty())
    return *state->constants;
  FoundWeights found;
  together([&] { found = findWeights(state->artifact, path); });
  return state->load(found, Coverage::All);
}

LoadReport Session::setWeights(std::span<const TensorView> tensors,
                               std::span<void *const> streams) {
  return state->load(tensors, streams, Coverage::All);
}

LoadReport Session::replaceWeights(std::span<const TensorView> tensors,
                                   std::span<void *const> streams) {
  return state->load(tensors, streams, Coverage::Some);
}

void Session::saveWeights(const std::string &path) {
  together([&] {
    State::require(state->hasWeights, "save weights", "loadWeights");
  });
  diecast::saveWeights(state->schedule, *state->backend, *state->world, path);
}

void Session::setInputs(std::span<const std::vector<TensorView>> inputs) {
  state->hasInputs = state->hasOutputs = state->awaitsBackward = false;
  together([&] {
    if (inputs.size() != getLocalRanks().size())
      throw Error(concat("expected inputs for ", getLocalRanks().size(),
                         " ranks, found ", inputs.size()));
    state->inputs.resize(inputs.size());
    state->outputGradients.clear();
    forEachRank(inputs.size(), [&](size_t i) {
      const OutputGradients &late = state->outputGradients.emplace_back(
          state->schedule, *state->backend, i,
          state->passes.describeOutputGradients(inputs[i]));
      BoundInputs bound =
          bindInputs(state->schedule, inputs[i], late.getRooms());
      state->aliasing.checkInputs(bound.given);
      state->inputs[i] = bound.given;
      state->backend->prepare(i, std::move(bound));
    });
  });
  state->hasInputs = true;
}

std::vector<TensorView> Session::describeOutputs(int64_t rank) const {
  size_t position = state->getPosition(rank);
  State::require(state->hasInputs, "describe the outputs", "setInputs");
  const schedule::Schedule &schedule = state->schedule;
  const Plan &plan = state->backend->getPlan(position);
  std::vector<TensorView> outputs;
  outputs.reserve(schedule.outputs.size());
  for (size_t i = 0; i < schedule.outputs.size(); ++i)
    outputs.push_back(plan.viewOutput(schedule, i, nullptr));
  if (state->trains())
    state->backend->getGradients().view(position, outputs);
  for (TensorView &output : outputs)
    output.data = nullptr;
  return outputs;
}

void Session::setOutputs(int64_t rank, std::span<void *const> destinations) {
  size_t position = state->getPosition(rank);
  State::require(state->hasInputs, "set the outputs", "setInputs");
  if (size_t count = state->schedule.outputs.size();
      !destinations.empty() && destinations.size() != count)
    throw Error(concat("expected destinations for ", count, " outputs, found ",
                       destinations.size()));
  state->hasOutputs = state->awaitsBackward = false;
  state->checkProcess();
  state->aliasing.checkDestinations(
      destinations, state->backend->getPlan(position), state->inputs, position);
  state->backend->setOutputs(position, destinations);
}

static void runInterruptibly(const std::function<bool()> &isInterrupted,
                             const std::function<void()> &work) {
  Interruption interruption(isInterrupted);
  Interruption::Scope scope(isInterrupted ? &interruption : nullptr);
  work();
}

void Session::State::run(const RunOptions &options, StepRange range) {
  checkProcess();
  checkStreams(options.streams);
  hasOutputs = awaitsBackward = false;
  // All processes know alike whether these calls have succeeded.
  if (!hasWeights || !hasInputs)
    world->together([&] {
      require(false, "run", hasWeights ? "setInputs" : "loadWeights");
    });
  if (!range.resumes()) {
    beginRun(options.streams);
    update = std::exchange(nextUpdate, {});
  }
  // No process returns, and changes its masters, while another reads them.
  auto work = [&] { backend->run(options, range); };
  // A std::function would allocate room for a copy of `work`.
  world->together(
      [&] { runInterruptibly(options.isInterrupted, std::ref(work)); });
  hasOutputs = true;
  awaitsBackward = range.isForwardOnly;
}

void Session::run(const RunOptions &options) {
  state->dropOutputGradients();
  state->run(options, state->passes.getWhole());
}

void Session::runForward(const RunOptions &options) {
  state->dropOutputGradients();
  state->run(options, state->passes.getForward());
}

void Session::runBackward(
    std::span<const std::vector<TensorView>> outputGradients,
    const RunOptions &options) {
  together([&] {
    if (!std::exchange(state->awaitsBackward, false))
      throw Error("a backward pass must come right after its forward pass");
    if (outputGradients.size() != getLocalRanks().size())
      throw Error(concat("expected gradients for ", getLocalRanks().size(),
                         " ranks, found ", outputGradients.size()));
    forEachRank(outputGradients.size(), [&](size_t i) {
      state->outputGradients[i].take(outputGradients[i]);
    });
  });
  RunOptions withNewInputs = options;
  withNewInputs.repeatsInputs = false;
  state->run(withNewInputs, state->passes.getBackward());
}

void Session::wait(const std::function<bool()> &isInterrupted) {
  state->checkProcess();
  bool hadOutputs = std::exchange(state->hasOutputs, false);
  runInterruptibly(isInterrupted, [&] { state->backend->wait(); });
  state->hasOutputs = hadOutputs;
}

std::vector<TensorView> Session::getOutputs(int64_t rank) const {
  size_t position = rank - getLocalRanks().front();
  if (!state->hasOutputs || position >= getLocalRanks().size())
    throw Error(concat("rank ", rank, " has not run in this process"));
  state->checkProcess();
  return state->backend->getOutputs(position);
}

std::vector<MasterShard> Session::getMasters(int64_t rank) const {
  state->getPosition(rank);
  if (!state->trains())
    return {};
  return state->backend->getMasters().view(rank);
}

void Session::moveMasters(std::span<void *const> places) {
  together([&] {
    if (!state->isOnGpu || !state->trains())
      throw Error(
          "only a model that trains on a GPU has masters to move there");
  });
  state->backend->moveMasters(places, state->hasWeights);
}

uint64_t Session::hashMovedMasters(void *stream) {
  state->checkProcess();
  State::require(state->trains() && !state->backend->getMasters().isOnHost(),
                 "hash the masters", "moveMasters");
  State::require(state->hasWeights, "hash the masters", "loadWeights");
  return state->backend->hashMovedMasters(stream);
}

void Session::markMastersChanged() { state->mastersChanged = state->trains(); }

void Session::setGradientDestinations(int64_t rank,
                                      std::span<void *const> destinations) {
  size_t position = state->getPosition(rank);
  state->hasOutputs = false;
  state->checkProcess();
  if (state->trains())
    state->backend->setGradientDestinations(position, destinations);
  else if (!destinations.empty())
    throw Error("the model has no gradients; export it for training");
}

void Session::gatherMaster(size_t position, void *whole) {
  std::vector<schedule::ParameterId> trainable = findTrainable(state->schedule);
  together([&] {
    State::require(state->hasWeights, "gather a master", "loadWeights");
    if (position >= trainable.size())
      throw Error(concat("expected one of ", trainable.size(),
                         " masters, found the position ", position));
  });
  state->world->requireSame(position, "choice of master");
  state->backend->getMasters().gather(
      trainable[position], static_cast<std::byte *>(whole), *state->world);
}

ArrangedScales Session::gatherScales(const std::string &name,
                                     const std::string &layout, bool backward) {
  together([&] {
    State::require(state->hasWeights, "gather scales", "loadWeights");
  });
  state->beginRun();
  return diecast::gatherScales(state->schedule, name, layout, backward,
                               *state->backend, *state->world);
}

SessionFigures Session::getFigures() const {
  SessionFigures figures = state->backend->getFigures(state->hasOutputs);
  figures.allReduces = state->update.allReduces;
  figures.warnings = state->update.warnings;
  if (state->trains())
    figures.masterBytes = state->backend->getMasters().getBytes();
  figures.ranks = state->world->getSize();
  figures.threads = state->pool.getNumThreads();
  return figures;
}

void Session::together(const std::function<void()> &work) {
  state->checkProcess();
  state->world->together(work);
}

} // namespace diecast
