// Puts the runtime's parts together, and keeps ranks in step.

#include "diecast/Runtime/Session.h"

#include "Runtime/Loader.h"
#include "Runtime/Machine.h"
#include "Runtime/Player.h"
#include "diecast/Artifact/Verify.h"
#include "diecast/Support/Text.h"

#include <map>

namespace diecast {

/// OpenMP ends the process if it cannot start a thread.
constexpr int64_t maxThreads = 1024;
/// Generating text meets a new shape at every token.
constexpr size_t maxPlans = 64;

static void checkCount(const char *what, int64_t count, int64_t limit) {
  if (count < 0 || count > limit)
    throw Error(concat("expected 1 to ", limit, " ", what, ", found ", count));
}

static std::unique_ptr<World> createWorld(const schedule::Schedule &schedule,
                                          const SessionOptions &options) {
  std::unique_ptr<World> world = getLauncherRank() ? joinMpiWorld() : nullptr;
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
  std::unique_ptr<World> world;
  std::optional<Team> team;
  std::optional<KernelLibrary> kernels;
  std::optional<Weights> weights;
  std::optional<Model> model;
  /// For each local rank.
  std::vector<Player> players;
  std::map<InputShapes, std::shared_ptr<const Plan>> plans;
  bool hasWeights = false;
  bool hasInputs = false;
  bool hasOutputs = false;

  std::shared_ptr<const Plan> getPlan(const InputShapes &shapes) {
    if (auto known = plans.find(shapes); known != plans.end())
      return known->second;
    auto plan = std::make_shared<const Plan>(makePlan(*model, shapes));
    if (plans.size() == maxPlans)
      plans.clear();
    return plans[shapes] = plan;
  }

  /// `work` takes a position in `players`.
  template <typename Work> void onEachRank(const Work &work) {
    world->together([&] {
      for (size_t i = 0; i < players.size(); ++i) {
        try {
          work(i);
        } catch (const Error &error) {
          // Under mpirun there is one player, and `together` adds its rank.
          throw Error(blameRank(i, error.what()));
        }
      }
    });
  }
};

Session::Session(const Artifact &artifact, const SessionOptions &options)
    : state(std::make_unique<State>()) {
  const schedule::Schedule &schedule = artifact.schedule;
  state->world = createWorld(schedule, options);
  World &world = *state->world;
  int64_t cores = world.shareCores();
  Team &team = state->team.emplace(options.threads ? options.threads : cores);
  cpu::Isa isa = cpu::Isa::Portable;
  world.together([&] {
    isa = chooseIsa();
    state->kernels.emplace(artifact);
  });
  Weights &weights = state->weights.emplace(schedule, world, options.gather);
  Model &model = state->model.emplace(
      Model{schedule, *state->kernels, weights, world, team, isa});
  for (size_t i = 0; i < world.getLocalRanks().size(); ++i)
    state->players.emplace_back(model);
  state->hasWeights = schedule.parameters.empty() && schedule.residents.empty();
}

Session::~Session() = default;

const std::vector<int64_t> &Session::getLocalRanks() const {
  return state->world->getLocalRanks();
}

LoadReport Session::loadWeights(const std::string &path) {
  state->hasWeights = state->hasOutputs = false;
  LoadReport report =
      diecast::loadWeights(state->model->schedule, path, *state->weights,
                           *state->world, *state->team);
  state->hasWeights = true;
  return report;
}

void Session::setInputs(std::span<const std::vector<TensorView>> inputs) {
  state->hasInputs = state->hasOutputs = false;
  state->onEachRank([&](size_t i) {
    if (inputs.size() != state->players.size())
      throw Error(concat("expected inputs for ", state->players.size(),
                         " ranks, found ", inputs.size()));
    BoundInputs bound = bindInputs(state->model->schedule, inputs[i]);
    std::shared_ptr<const Plan> plan = state->getPlan(bound.shapes);
    state->players[i].prepare(std::move(plan), std::move(bound));
  });
  state->hasInputs = true;
}

void Session::run() {
  state->hasOutputs = false;
  state->onEachRank([&](size_t i) {
    if (!state->hasWeights || !state->hasInputs)
      throw Error(concat("cannot run before a call of ",
                         state->hasWeights ? "setInputs" : "loadWeights",
                         " has succeeded"));
    state->players[i].run();
  });
  state->hasOutputs = true;
}

std::vector<TensorView> Session::getOutputs(int64_t rank) const {
  size_t position = rank - getLocalRanks().front();
  if (!state->hasOutputs || position >= state->players.size())
    throw Error(concat("rank ", rank, " has not run in this process"));
  return state->players[position].getOutputs();
}

SessionFigures Session::getFigures() const {
  SessionFigures figures{.ranks = state->world->getSize(),
                         .threads = state->team->getNumThreads(),
                         .isa = cpu::getName(state->model->isa),
                         .gather = state->weights->getMode(),
                         .weightBytes = state->weights->getBytesPerRank()};
  if (state->hasOutputs) {
    const Plan &plan = state->players.front().getPlan();
    figures.arenaBytes = plan.arenaBytes;
    figures.allGathers = plan.allGathers;
    figures.gatheredBytes = plan.gatheredBytes;
  }
  return figures;
}

void Session::together(const std::function<void()> &work) {
  state->world->together(work);
}

} // namespace diecast
