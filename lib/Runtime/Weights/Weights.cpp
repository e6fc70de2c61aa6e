// Lays out a model's weights.

#include "Weights/Weights.h"

#include "diecast/Artifact/GpuABI.h"
#include "diecast/Support/Arithmetic.h"

#include <numeric>

namespace diecast {

using namespace schedule;

WeightLayout::WeightLayout(const Schedule &schedule, int64_t ranks)
    : schedule(schedule), placements(schedule.parameters.size()) {
  auto getOriginal = [&](ParameterId id) {
    return schedule.parameters[id].copyOf.value_or(id);
  };
  std::vector<int64_t> rowSteps(placements.size(), 1);
  for (ParameterId id = 0; id < placements.size(); ++id)
    rowSteps[getOriginal(id)] =
        std::lcm(rowSteps[getOriginal(id)],
                 ShardLayout::getRowStep(schedule.parameters[id].gather));

  auto place = [&](const std::vector<ParameterId> &members,
                   std::optional<GroupId> group) {
    std::vector<Encoding> encodings;
    std::vector<int64_t> steps;
    for (ParameterId id : members) {
      encodings.push_back(schedule.parameters[id].gather);
      steps.push_back(rowSteps[getOriginal(id)]);
    }
    ShardLayout layout(encodings, steps, group ? ranks : 1,
                       gpuabi::findTarget(schedule.target)
                           ? gpuabi::shardAlignment
                           : ShardLayout::alignment);
    for (size_t i = 0; i < members.size(); ++i)
      placements[members[i]] = {group, layout.getSlot(i)};
    return layout.getStride();
  };

  for (GroupId id = 0; id < schedule.groups.size(); ++id) {
    extents.push_back({shardBytes, place(schedule.groups[id].parameters, id)});
    shardBytes += extents.back().bytes;
  }

  std::vector<ParameterId> ungrouped;
  for (ParameterId id = 0; id < placements.size(); ++id)
    if (!placements[id].group)
      ungrouped.push_back(id);
  wholeBytes = place(ungrouped, std::nullopt);
  for (const Resident &resident : schedule.residents) {
    residents.push_back(
        {wholeBytes, countBytes(schedule.buffers[resident.buffer].type,
                                *countElements(resident.shape))});
    wholeBytes += roundUp(residents.back().bytes, ShardLayout::alignment);
  }
}

WeightLayout::Rows WeightLayout::getRows(ParameterId id, int64_t rank) const {
  const auto &[group, slot] = placements[id];
  int64_t columns = schedule.parameters[id].gather.getNumColumns();
  return {slot.getFirstRow(group ? rank : 0) * columns,
          slot.getNumRows(group ? rank : 0) * columns};
}

std::vector<int64_t> WeightLayout::getShardShape(ParameterId id,
                                                 int64_t rank) const {
  std::vector<int64_t> shape = schedule.parameters[id].gather.shape;
  if (placements[id].group && !shape.empty())
    shape.front() = placements[id].slot.getNumRows(rank);
  return shape;
}

Stretch WeightLayout::getStretch(ParameterId id, size_t plane,
                                 int64_t rank) const {
  const auto &[group, slot] = placements[id];
  return slot.getStretch(plane, group ? rank : 0);
}

std::byte *Weights::getBuffer(ParameterId id, int64_t rank) const {
  std::optional<GroupId> group = placements[id].group;
  return group ? shards[rank] + extents[*group].offset : whole.get();
}

} // namespace diecast
