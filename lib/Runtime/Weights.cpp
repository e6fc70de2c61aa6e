// Lays out and allocates a model's weights.

#include "Runtime/Weights.h"

#include "diecast/Support/Arithmetic.h"

namespace diecast {

using namespace schedule;

Weights::Weights(const Schedule &schedule, World &world, GatherMode wanted)
    : world(world), placements(schedule.parameters.size()) {
  auto place = [&](const std::vector<ParameterId> &members,
                   std::optional<GroupId> group) {
    std::vector<Encoding> encodings;
    encodings.reserve(members.size());
    for (ParameterId id : members)
      encodings.push_back(schedule.parameters[id].gather);
    ShardLayout layout(encodings, group ? world.getSize() : 1);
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
    residentOffsets.push_back(wholeBytes);
    int64_t width = getByteWidth(schedule.buffers[resident.buffer].type);
    wholeBytes +=
        roundUp(*countElements(resident.shape) * width, ShardLayout::alignment);
  }

  world.together([&] { whole = Memory(wholeBytes, "weights"); });
  mode = world.allocateShards(shardBytes, wanted);
}

std::byte *Weights::getBuffer(ParameterId id, int64_t rank) const {
  std::optional<GroupId> group = placements[id].group;
  return group ? world.getShards(rank) + extents[*group].offset : whole.get();
}

} // namespace diecast
