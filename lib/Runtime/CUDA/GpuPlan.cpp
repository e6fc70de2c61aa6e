// Picks each launch's variant, and each parameter's way across the links.

#include "CUDA/GpuPlan.h"

#include "diecast/Artifact/GpuABI.h"
#include "diecast/Support/Arithmetic.h"
#include "diecast/Support/Text.h"

#include <set>

namespace diecast::cuda {
namespace {

using namespace schedule;

class GpuPlanner : Planner {
public:
  GpuPlanner(const Fabric &fabric, ModelPlan &modelPlan,
             const InputShapes &shapes, GpuPlan &plan)
      : Planner(modelPlan, shapes, plan), fabric(fabric), plan(plan) {}

  void run() {
    plan.steps.resize(schedule.steps.size());
    planSteps([&](const Step &step) {
      std::visit([&](const auto &item) { planStep(item); }, step);
    });
    for (GatherId id = 0; id < staging.size(); ++id)
      staging[id].bytes += stage(plan.gathers[id]);
    ArenaLayout layout = layOutArena(staging, DeviceMemory::alignment);
    for (GatherId id = 0; id < staging.size(); ++id)
      plan.gathers[id].offset = layout.offsets[id];
    plan.stagingBytes = layout.bytes;
    plan.stagedParameters = std::ssize(staged);
  }

private:
  /// The rest need no more than Planner does, or are a CPU's.
  void planStep(const auto &) {}

  void planStep(const GatherStart &step) {
    plan.steps[now] = plan.gathers.size();
    plan.gathers.push_back({.group = step.group});
    staging.push_back({0, now, std::ssize(schedule.steps)});
    if (fabric.getMode() != GatherMode::Collective)
      return;
    staging.back().bytes =
        fabric.layout.getExtent(step.group).bytes * fabric.getSize();
    plan.allGathers += 1;
    plan.gatheredBytes += staging.back().bytes;
  }

  GatherId findGather(GroupId group) const {
    return std::get<GatherId>(plan.steps[gatherStarts[group]]);
  }

  void planStep(const Release &step) {
    staging[findGather(step.group)].lastStep = now;
  }

  void planStep(const Launch &step) {
    auto variant = std::ranges::find_if(step.variants, [&](const Variant &it) {
      return sizes.getExtent(it.blocks) > 0;
    });
    if (variant == step.variants.end())
      return;
    LaunchPlan launch{variant->kernel, sizes.get(variant->blocks),
                      plan.sizes.size(), step.sizes.size()};
    if (launch.blocks > INT32_MAX)
      sizes.refuse(concat("a kernel would need ", launch.blocks,
                          " blocks, more than a GPU can launch"));
    for (SizeId id : step.sizes)
      plan.sizes.push_back(sizes.get(id));
    plan.steps[now] = launch;
    for (auto [parameter, elements] : step.reads)
      countReads(parameter, elements);
  }

  void countReads(ParameterId id, SizeId reads) {
    std::optional<GroupId> group = fabric.layout.getPlacement(id).group;
    if (!group)
      return;
    std::vector<ParameterUse> &uses = plan.gathers[findGather(*group)].uses;
    auto use = std::ranges::find(uses, id, &ParameterUse::parameter);
    if (use == uses.end())
      use = uses.insert(use, {.parameter = id});
    use->isForKeptSteps &= dataflow.steps[now].isKept;
    if (int64_t elements = schedule.parameters[id].gather.getNumElements())
      use->passes += double(sizes.getExtent(reads)) / elements;
  }

  bool shouldStage(const ParameterUse &use) const {
    if (fabric.getSize() == 1)
      return false;
    return fabric.getMode() == GatherMode::Staged ||
           (fabric.getMode() == GatherMode::Auto &&
            use.passes > gpuabi::mostDirectReads);
  }

  /// Returns the bytes that the copies take.
  int64_t stage(GatherPlan &gather) {
    int64_t bytes = 0;
    for (ParameterUse &use : gather.uses) {
      if (!shouldStage(use))
        continue;
      const ShardLayout::Slot &slot =
          fabric.layout.getPlacement(use.parameter).slot;
      use.offset = bytes;
      size_t last = slot.planes.size() - 1;
      use.stride = roundUp(slot.offsets[last] - slot.offsets.front() +
                               slot.getStretch(last, 0).bytes,
                           DeviceMemory::alignment);
      bytes += use.stride * (fabric.getSize() - 1);
      staged.insert(use.parameter);
    }
    return bytes;
  }

  const Fabric &fabric;
  GpuPlan &plan;
  /// For each gather.
  std::vector<ArenaBlock> staging;
  std::set<ParameterId> staged;
};

} // namespace

bool GpuPlan::gathersAs(const GpuPlan &other) const {
  auto getPlace = [](const ParameterUse &use) {
    return std::tuple(use.parameter, use.isForKeptSteps, use.offset);
  };
  return std::ranges::equal(
      gathers, other.gathers, [&](const GatherPlan &a, const GatherPlan &b) {
        return a.offset == b.offset &&
               std::ranges::equal(a.uses, b.uses, {}, getPlace, getPlace);
      });
}

GpuPlan makeGpuPlan(const Fabric &fabric, ModelPlan &modelPlan,
                    const InputShapes &shapes) {
  GpuPlan plan;
  GpuPlanner(fabric, modelPlan, shapes, plan).run();
  return plan;
}

} // namespace diecast::cuda
