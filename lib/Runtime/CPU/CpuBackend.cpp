// Executes a schedule on the host's processor, one rank after another.

#include "Backend.h"
#include "CPU/Executor.h"
#include "CPU/Processor.h"
#include "Weights/Loader.h"
#include "Weights/Replace.h"

#include <deque>

namespace diecast {
namespace {

class CpuBackend final : public Backend {
public:
  CpuBackend(const Artifact &artifact, const SessionOptions &options,
             World &world, const ThreadPool &pool)
      : modelPlan(artifact.schedule, ArenaLayout::alignment) {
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
    world.together([&] {
      weights.emplace(layout, world.getShards());
      masters.emplace(artifact.schedule, *weights, world, &*weights);
      gradients.emplace(artifact.schedule, *weights, world, pool);
    });
    model.emplace(Model{artifact.schedule, *kernels, *weights, *gradients,
                        world, pool, isa, gather});
    for (size_t i = 0; i < world.getLocalRanks().size(); ++i)
      executors.emplace_back(*model, modelPlan, i);
  }

  LoadReport loadWeights(const FoundWeights &found, bool keepsOld) override {
    std::ranges::for_each(executors, &Executor::forgetWeights);
    if (keepsOld)
      return replaceWeights(model->schedule, found, *weights, model->world,
                            model->pool, *masters);
    return diecast::loadWeights(model->schedule, found, *weights, model->world,
                                model->pool, &*masters);
  }

  UpdateReport encodeMasters(std::span<void *const>) override {
    return diecast::encodeMasters(model->schedule, *masters, *weights,
                                  model->world, model->pool);
  }

  const Masters &getMasters() const override { return *masters; }
  Gradients &getGradients() override { return *gradients; }

  void readPlane(schedule::ParameterId id, size_t plane, int64_t rank,
                 std::byte *destination) const override {
    std::copy_n(weights->getPlane(id, plane, rank),
                weights->getStretch(id, plane, rank).bytes, destination);
  }

  void readResident(size_t position, std::byte *values) const override {
    std::copy_n(weights->getResident(position),
                weights->getResidentExtent(position).bytes, values);
  }

  void prepare(size_t position, BoundInputs inputs) override {
    executors[position].prepare(std::move(inputs));
  }

  const Plan &getPlan(size_t position) const override {
    return executors[position].getPlan();
  }

  void setOutputs(size_t position,
                  std::span<void *const> destinations) override {
    executors[position].getBuffers().setOutputs(destinations);
  }

  void run(const RunOptions &options, StepRange range) override {
    if (!options.repeatsInputs)
      for (Executor &executor : executors)
        executor.getBuffers().convertInputs();
    model->pool.hold([&] { executeAll(range); });
    forEachRank(executors.size(), [&](size_t i) { executors[i].throwFault(); });
    for (Executor &executor : executors)
      executor.getBuffers().copyOutputs(range);
  }

  std::vector<TensorView> getOutputs(size_t position) override {
    return executors[position].getOutputs();
  }

  SessionFigures getFigures(bool hasRun) const override {
    SessionFigures figures{.isa = cpu::getName(model->isa),
                           .gather = model->gather,
                           .weightBytes = weights->getBytesPerRank()};
    if (hasRun)
      executors.front().getPlan().report(figures);
    return figures;
  }

private:
  /// Ranks change turns at each wait for a reduction, so that it can read all
  /// their gradients where they lie.
  void executeAll(StepRange range) {
    const std::vector<schedule::Step> &steps = model->schedule.steps;
    for (size_t begin = range.begin, end = begin; end <= range.end; ++end) {
      const auto *wait = end < range.end && !range.isForwardOnly
                             ? std::get_if<schedule::ReduceWait>(&steps[end])
                             : nullptr;
      if (!wait && end < range.end)
        continue;
      for (Executor &executor : executors)
        executor.execute({begin, end, range.isForwardOnly});
      if (wait)
        gradients->finish(wait->reduction);
      begin = end + 1;
    }
  }

  std::optional<KernelLibrary> kernels;
  std::optional<Weights> weights;
  std::optional<Masters> masters;
  std::optional<Gradients> gradients;
  std::optional<Model> model;
  ModelPlan modelPlan;
  /// For each local rank.
  std::deque<Executor> executors;
};

} // namespace

std::unique_ptr<Backend> createCpuBackend(const Artifact &artifact,
                                          const SessionOptions &options,
                                          World &world,
                                          const ThreadPool &pool) {
  return std::make_unique<CpuBackend>(artifact, options, world, pool);
}

} // namespace diecast
