// Plays a schedule on GPUs, all of this process's ranks at once.

#include "Runtime/Backend.h"
#include "Runtime/Cuda/Reducer.h"
#include "Runtime/Loader.h"
#include "Runtime/Watchdog.h"

namespace diecast {
namespace {

using namespace cuda;

/// Room for this process's weights, whose pages cost nothing until written.
struct HostWeights {
  /// Collective.
  HostWeights(const WeightLayout &layout, World &world) {
    world.together([&] {
      std::vector<std::byte *> shards(world.getSize());
      for (int64_t rank : world.getLocalRanks())
        shards[rank] =
            memory.emplace_back(layout.getShardBytes(), "weights").get();
      weights.emplace(layout, std::move(shards));
    });
  }

  std::vector<Memory> memory;
  std::optional<Weights> weights;
};

class CudaBackend final : public Backend {
public:
  CudaBackend(const Artifact &artifact, const SessionOptions &options,
              World &world, const Team &team)
      : world(world), team(team), fabric(artifact, options, world) {
    world.together([&] {
      for (int64_t rank : world.getLocalRanks())
        players.emplace_back(fabric, rank);
      masters.emplace(fabric.schedule, fabric.layout, world);
      gradients.emplace(fabric.schedule, fabric.layout, world, team);
      reducer = createReducer(fabric, players, *gradients);
    });
  }

  /// Encodes them as for the CPU, in host memory that is then freed.
  LoadReport loadWeights(const SavedWeights &saved) override {
    HostWeights host(fabric.layout, world);
    LoadReport report = diecast::loadWeights(
        fabric.schedule, saved, *host.weights, world, team, &*masters);
    upload([&](GpuPlayer &player) { player.uploadWeights(*host.weights); });
    return report;
  }

  UpdateReport encodeMasters() override {
    HostWeights host(fabric.layout, world);
    UpdateReport report = diecast::encodeMasters(fabric.schedule, *masters,
                                                 *host.weights, world, team);
    upload([&](GpuPlayer &player) {
      player.uploadParameters(*host.weights, masters->getForms());
    });
    return report;
  }

  const Masters &getMasters() const override { return *masters; }
  Gradients &getGradients() override { return *gradients; }

  void readScales(schedule::ParameterId id, int64_t rank,
                  std::byte *scales) const override {
    const auto &[group, slot] = fabric.layout.getPlacement(id);
    const GpuPlayer &player =
        players[group ? rank - players.front().getRank() : 0];
    player.download(scales,
                    fabric.getBuffer(id, player.getRank()) + slot.scaleOffset,
                    fabric.layout.getScaleBytes(id, rank));
  }

  void prepare(size_t position, BoundInputs inputs) override {
    players[position].prepare(
        plans.get(inputs.shapes,
                  [&] { return makeGpuPlan(fabric, inputs.shapes); }),
        inputs);
  }

  void run() override {
    if (fabric.getCommunicator()) {
      // A rank that stops short leaves the others waiting in NCCL.
      Watchdog watchdog(world.getTimeout(), fabric.schedule.reductions.empty()
                                                ? "finish its all-gathers"
                                                : "finish its collectives");
      world.abandonOnError([&] { play(); });
    } else if (!fabric.schedule.reductions.empty()) {
      // Or in a reduction through the host.
      world.abandonOnError([&] { play(); });
    } else {
      play();
    }
    throwFailure();
  }

  std::vector<TensorView> getOutputs(size_t position) const override {
    std::vector<TensorView> outputs = players[position].getOutputs();
    gradients->view(position, outputs);
    return outputs;
  }

  SessionFigures getFigures(bool hasRun) const override {
    SessionFigures figures{
        .gather = fabric.getMode(),
        .weightBytes = fabric.layout.getBytesPerRank(),
        .device =
            fabric.getRank(world.getLocalRanks().front()).device->getName()};
    if (hasRun) {
      const GpuPlan &plan = players.front().getPlan();
      plan.report(figures);
      figures.arenaBytes += plan.stagingBytes;
      figures.linkBytes =
          players.front().getLinkBytes() + reducer->getLinkBytes();
      figures.stagedParameters = plan.stagedParameters;
      figures.simulatorCounters = counters;
    }
    if (figures.gather == GatherMode::Auto)
      figures.gather =
          figures.stagedParameters ? GatherMode::Staged : GatherMode::Direct;
    return figures;
  }

private:
  /// No rank goes on, and reads another's rows, until all have arrived.
  void upload(const std::function<void(GpuPlayer &)> &copy) {
    world.together([&] {
      forEachRank(players.size(), [&](size_t i) { copy(players[i]); });
    });
  }

  void queue(size_t position) {
    const schedule::Step &step = fabric.schedule.steps[position];
    if (const auto *start = std::get_if<schedule::ReduceStart>(&step))
      reducer->start(start->reduction);
    else if (const auto *wait = std::get_if<schedule::ReduceWait>(&step))
      reducer->wait(wait->reduction);
    else
      forEachRank(players.size(),
                  [&](size_t i) { players[i].queue(position); });
  }

  /// Throws only if the driver gives an error.
  void play() {
    const Driver &driver = fabric.getDriver();
    if (driver.isSimulated())
      driver.diecastSimulatorClearCounters();
    try {
      forEachRank(players.size(), [&](size_t i) { players[i].start(); });
      // A full stream blocks the host, so no rank's whole run is queued first.
      for (size_t step = 0; step < fabric.schedule.steps.size(); ++step)
        queue(step);
      forEachRank(players.size(), [&](size_t i) { players[i].finish(); });
      reducer->finish();
    } catch (const Error &) {
      if (Communicator *communicator = fabric.getCommunicator())
        communicator->abort();
      // The kernels after one that fails read what it did not write, which the
      // simulator reports. The failure is the cause.
      if (driver.isSimulated())
        throwFailure();
      throw;
    }
    if (driver.isSimulated())
      counters = driver.diecastSimulatorGetCounters();
  }

  void throwFailure() {
    forEachRank(players.size(), [&](size_t i) {
      if (std::optional<std::string> message = players[i].findFailure())
        throw Error(*message);
    });
  }

  World &world;
  const Team &team;
  Fabric fabric;
  /// For each local rank.
  std::deque<GpuPlayer> players;
  std::optional<Masters> masters;
  std::optional<Gradients> gradients;
  std::unique_ptr<Reducer> reducer;
  PlanCache<GpuPlan> plans;
  std::string counters;
};

} // namespace

std::unique_ptr<Backend> createCudaBackend(const Artifact &artifact,
                                           const SessionOptions &options,
                                           World &world, const Team &team) {
  return std::make_unique<CudaBackend>(artifact, options, world, team);
}

} // namespace diecast
