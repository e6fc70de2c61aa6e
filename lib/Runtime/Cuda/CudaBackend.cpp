// Plays a schedule on GPUs, all of this process's ranks at once.

#include "Runtime/Backend.h"
#include "Runtime/Cuda/GpuPlayer.h"
#include "Runtime/Loader.h"
#include "Runtime/Watchdog.h"

namespace diecast {
namespace {

using namespace cuda;

class CudaBackend final : public Backend {
public:
  CudaBackend(const Artifact &artifact, const SessionOptions &options,
              World &world, const Team &team)
      : world(world), team(team), fabric(artifact, options, world) {
    world.together([&] {
      for (int64_t rank : world.getLocalRanks())
        players.emplace_back(fabric, rank);
    });
  }

  /// Encodes them as for the CPU, in host memory that is then freed.
  LoadReport loadWeights(const std::string &path) override {
    std::vector<Memory> memory;
    std::optional<Weights> weights;
    world.together([&] {
      std::vector<std::byte *> shards(world.getSize());
      for (int64_t rank : world.getLocalRanks())
        shards[rank] =
            memory.emplace_back(fabric.layout.getShardBytes(), "weights").get();
      weights.emplace(fabric.layout, std::move(shards));
    });
    LoadReport report =
        diecast::loadWeights(fabric.schedule, path, *weights, world, team);
    // No rank goes on, and reads another's rows, until all have arrived.
    world.together([&] {
      forEachRank(players.size(),
                  [&](size_t i) { players[i].uploadWeights(*weights); });
    });
    return report;
  }

  void prepare(size_t position, BoundInputs inputs) override {
    players[position].prepare(
        plans.get(inputs.shapes,
                  [&] { return makeGpuPlan(fabric, inputs.shapes); }),
        inputs);
  }

  void run() override {
    if (!fabric.getCommunicator()) {
      play();
    } else {
      // A rank that stops short leaves the others waiting in NCCL.
      Watchdog watchdog(world.getTimeout(), "finish its all-gathers");
      world.abandonOnError([&] { play(); });
    }
    throwFailure();
  }

  std::vector<TensorView> getOutputs(size_t position) const override {
    return players[position].getOutputs();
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
      figures.linkBytes = players.front().getLinkBytes();
      figures.stagedParameters = plan.stagedParameters;
      figures.simulatorCounters = counters;
    }
    if (figures.gather == GatherMode::Auto)
      figures.gather =
          figures.stagedParameters ? GatherMode::Staged : GatherMode::Direct;
    return figures;
  }

private:
  /// Throws only if the driver gives an error.
  void play() {
    const Driver &driver = fabric.getDriver();
    if (driver.isSimulated())
      driver.diecastSimulatorClearCounters();
    try {
      forEachRank(players.size(), [&](size_t i) { players[i].start(); });
      // A full stream blocks the host, so no rank's whole run is queued first.
      for (size_t step = 0; step < fabric.schedule.steps.size(); ++step)
        forEachRank(players.size(), [&](size_t i) { players[i].queue(step); });
      forEachRank(players.size(), [&](size_t i) { players[i].finish(); });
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
