// Makes the arguments and tables of a rank's launches.

#include "CUDA/Program.h"

namespace diecast::cuda {

using namespace schedule;

Program::Program(const Fabric &fabric, int64_t rank)
    : fabric(fabric), schedule(fabric.schedule), rank(rank),
      device(*fabric.getRank(rank).device), tables(device),
      held(schedule.groups.size()), steps(schedule.steps.size()) {
  if (std::ranges::any_of(schedule.steps, [](const Step &step) {
        return std::holds_alternative<Update>(step);
      }))
    updateKernel.emplace(device);
}

void Program::bind(const std::shared_ptr<const GpuPlan> &newPlan,
                   const Addresses &addresses, bool runsKeptSteps,
                   CUstream stream) {
  if (!plan || staging != addresses.staging || !plan->gathersAs(*newPlan)) {
    gathers =
        bindGathers(fabric, *newPlan, rank, addresses.staging, addresses.flags);
    dropKeys();
  }
  plan = newPlan;
  staging = addresses.staging;
  isCopying = std::ranges::any_of(gathers, [&](const BoundGather &gather) {
    return std::ranges::any_of(gather.copies, [&](const Copy &copy) {
      return runsKeptSteps || !copy.isForKeptSteps;
    });
  });
  epoch += isCopying;

  bindSteps(addresses);
  while (!tables.upload(stream)) {
    dropKeys();
    bindSteps(addresses);
  }
}

void Program::forgetTables() {
  tables.clear();
  dropKeys();
}

void Program::dropKeys() {
  for (BoundStep &step : steps)
    step.key.reset();
}

void Program::bindSteps(const Addresses &addresses) {
  for (size_t i = 0; i < steps.size(); ++i) {
    steps[i].call.function = nullptr;
    if (const auto *launch = std::get_if<LaunchPlan>(&plan->steps[i]))
      bindLaunch(i, *launch, addresses);
    else if (const auto *gather = std::get_if<GatherId>(&plan->steps[i]))
      held[plan->gathers[*gather].group] = *gather;
  }
  if (updateKernel)
    for (const PlannedUpdate &update : plan->updates)
      updateKernel->bind(update, addresses.buffers, steps[update.step].call);
}

/// In the order that GpuABI.h gives.
void Program::bindLaunch(size_t position, const LaunchPlan &launch,
                         const Addresses &addresses) {
  const auto &step = std::get<Launch>(schedule.steps[position]);
  const Kernel &kernel = schedule.kernels[launch.kernel];
  BoundStep &bound = steps[position];
  TableKey key{launch.kernel};
  if (kernel.inputBox.rows) {
    key.input = addresses.buffers[step.inputs[0]];
    key.inputBytes = plan->getBytes(schedule, step.inputs[0]);
  }
  if (bound.key != key)
    bindTables(step, key, bound);

  KernelCall &call = bound.call;
  call.function = device.getFunction(launch.kernel);
  call.blocks = launch.blocks;
  call.threads = kernel.threads;
  call.sharedBytes = kernel.sharedBytes;
  std::vector<uint64_t> &values = call.arguments;
  values.clear();
  for (const std::vector<BufferId> *list : {&step.inputs, &step.results})
    for (BufferId id : *list)
      values.push_back(addresses.buffers[id]);
  for (int64_t size : plan->getSizes(launch))
    values.push_back(size);
  for (size_t i = 0; i < step.reads.size(); ++i) {
    const auto &[group, slot] =
        fabric.layout.getPlacement(step.reads[i].parameter);
    values.push_back(bound.shardTables[i]);
    values.push_back(slot.rowsPerRank);
    values.push_back(group ? slot.getFirstRow(rank) : 0);
    // An epoch that no kernel compares would only make a graph's nodes differ.
    values.push_back(isCopying ? epoch : 0);
  }
  if (bound.mapTable)
    values.push_back(*bound.mapTable);
  values.push_back(addresses.status);
  values.push_back(position);
}

void Program::bindTables(const Launch &step, const TableKey &key,
                         BoundStep &bound) {
  const Kernel &kernel = schedule.kernels[key.kernel];
  bound.key.reset();
  bound.shardTables.clear();
  bound.mapTable.reset();
  std::vector<ShardList> lists;
  for (auto [id, elements] : step.reads)
    bound.shardTables.push_back(tables.add(lists.emplace_back(findShards(id))));
  if (kernel.inputBox.rows || kernel.shardBox.rows) {
    std::vector<CUtensorMap> maps{
        tables.getMap(kernel.inputBox, key.input, key.inputBytes)};
    // Kernels do not know the number of ranks, so parameters vary fastest.
    for (int64_t owner = 0; owner < fabric.getSize(); ++owner)
      for (size_t i = 0; i < lists.size(); ++i)
        maps.push_back(
            owner < std::ssize(lists[i])
                ? tables.getMap(kernel.shardBox, lists[i][owner].data,
                                fabric.layout
                                    .getStretch(step.reads[i].parameter,
                                                codesPlane, owner)
                                    .bytes)
                : CUtensorMap{});
    bound.mapTable = tables.add(maps);
  }
  bound.key = key;
}

ShardList Program::findShards(ParameterId id) const {
  std::optional<GroupId> group = fabric.layout.getPlacement(id).group;
  if (!group)
    return findWhole(fabric, id, rank);
  const std::vector<ParameterUse> &uses = plan->gathers[held[*group]].uses;
  auto use = std::ranges::find(uses, id, &ParameterUse::parameter);
  return gathers[held[*group]].shards[use - uses.begin()];
}

} // namespace diecast::cuda
