// Puts the runtime's parts together, and keeps ranks in step.

#include "diecast/Runtime/Session.h"

#include "Runtime/Backend.h"
#include "Runtime/Watchdog.h"
#include "Support/MemoryFile.h"
#include "diecast/Artifact/GpuABI.h"
#include "diecast/Artifact/Verify.h"
#include "diecast/Support/Text.h"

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
  if (getLauncherRank())
    world = joinMpiWorld(readTimeout(
        gpuabi::findTarget(schedule.target) ? defaultGpuTimeout : 0));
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

struct Session::State {
  const schedule::Schedule &schedule;
  std::unique_ptr<World> world;
  Team team;
  std::unique_ptr<Backend> backend;
  bool hasWeights = schedule.parameters.empty() && schedule.residents.empty();
  bool hasInputs = false;
  bool hasOutputs = false;
  /// Of a model whose weights are constants, which are loaded at once.
  std::optional<LoadReport> constants = std::nullopt;
};

Session::Session(const Artifact &artifact, const SessionOptions &options) {
  std::unique_ptr<World> world = createWorld(artifact.schedule, options);
  int64_t cores = world->shareCores();
  state =
      std::make_unique<State>(artifact.schedule, std::move(world),
                              Team(options.threads ? options.threads : cores));
  auto create = gpuabi::findTarget(artifact.schedule.target) ? createCudaBackend
                                                             : createCpuBackend;
  state->backend = create(artifact, options, *state->world, state->team);
  if (artifact.constants.empty())
    return;
  std::optional<MemoryFile> file;
  together([&] { file.emplace("the constants", artifact.constants); });
  state->constants = {loadWeights(file->getPath()).warnings, {}};
}

Session::~Session() = default;

const std::vector<int64_t> &Session::getLocalRanks() const {
  return state->world->getLocalRanks();
}

LoadReport Session::loadWeights(const std::string &path) {
  if (state->constants)
    return *state->constants;
  state->hasWeights = state->hasOutputs = false;
  LoadReport report = state->backend->loadWeights(path);
  state->hasWeights = true;
  return report;
}

void Session::setInputs(std::span<const std::vector<TensorView>> inputs) {
  state->hasInputs = state->hasOutputs = false;
  together([&] {
    if (inputs.size() != getLocalRanks().size())
      throw Error(concat("expected inputs for ", getLocalRanks().size(),
                         " ranks, found ", inputs.size()));
    forEachRank(inputs.size(), [&](size_t i) {
      state->backend->prepare(i, bindInputs(state->schedule, inputs[i]));
    });
  });
  state->hasInputs = true;
}

void Session::run() {
  state->hasOutputs = false;
  together([&] {
    if (!state->hasWeights || !state->hasInputs)
      throw Error(concat("cannot run before a call of ",
                         state->hasWeights ? "setInputs" : "loadWeights",
                         " has succeeded"));
    state->backend->run();
  });
  state->hasOutputs = true;
}

std::vector<TensorView> Session::getOutputs(int64_t rank) const {
  size_t position = rank - getLocalRanks().front();
  if (!state->hasOutputs || position >= getLocalRanks().size())
    throw Error(concat("rank ", rank, " has not run in this process"));
  return state->backend->getOutputs(position);
}

SessionFigures Session::getFigures() const {
  SessionFigures figures = state->backend->getFigures(state->hasOutputs);
  figures.ranks = state->world->getSize();
  figures.threads = state->team.getNumThreads();
  return figures;
}

void Session::together(const std::function<void()> &work) {
  state->world->together(work);
}

} // namespace diecast
