// Plays a schedule on the host's processor, one rank after another.

#include "Runtime/Backend.h"
#include "Runtime/Loader.h"
#include "Runtime/Machine.h"
#include "Runtime/Player.h"

namespace diecast {
namespace {

class CpuBackend final : public Backend {
public:
  CpuBackend(const Artifact &artifact, const SessionOptions &options,
             World &world, const Team &team) {
    cpu::Isa isa = cpu::Isa::Portable;
    world.together([&] {
      if (options.simulate)
        throw Error("--simulate runs GPU code, but the target is cpu; leave it "
                    "out, or compile with a --target such as sm_80");
      if (options.gather == GatherMode::Staged)
        throw Error("staged gathers are for GPUs, but the target is cpu; use "
                    "--gather direct or collective");
      isa = chooseIsa();
      kernels.emplace(artifact);
    });
    WeightLayout layout(artifact.schedule, world.getSize());
    GatherMode gather =
        world.allocateShards(layout.getShardBytes(), options.gather);
    world.together([&] { weights.emplace(layout, world.getShards()); });
    model.emplace(
        Model{artifact.schedule, *kernels, *weights, world, team, isa, gather});
    for (size_t i = 0; i < world.getLocalRanks().size(); ++i)
      players.emplace_back(*model);
  }

  LoadReport loadWeights(const std::string &path) override {
    return diecast::loadWeights(model->schedule, path, *weights, model->world,
                                model->team);
  }

  void prepare(size_t position, BoundInputs inputs) override {
    std::shared_ptr<const CpuPlan> plan = plans.get(
        inputs.shapes, [&] { return makeCpuPlan(*model, inputs.shapes); });
    players[position].prepare(std::move(plan), std::move(inputs));
  }

  void run() override {
    forEachRank(players.size(), [&](size_t i) { players[i].run(); });
  }

  std::vector<TensorView> getOutputs(size_t position) const override {
    return players[position].getOutputs();
  }

  SessionFigures getFigures(bool hasRun) const override {
    SessionFigures figures{.isa = cpu::getName(model->isa),
                           .gather = model->gather,
                           .weightBytes = weights->getBytesPerRank()};
    if (hasRun)
      players.front().getPlan().report(figures);
    return figures;
  }

private:
  std::optional<KernelLibrary> kernels;
  std::optional<Weights> weights;
  std::optional<Model> model;
  /// For each local rank.
  std::vector<Player> players;
  PlanCache<CpuPlan> plans;
};

} // namespace

std::unique_ptr<Backend> createCpuBackend(const Artifact &artifact,
                                          const SessionOptions &options,
                                          World &world, const Team &team) {
  return std::make_unique<CpuBackend>(artifact, options, world, team);
}

} // namespace diecast
