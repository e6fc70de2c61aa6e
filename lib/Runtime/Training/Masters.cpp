// Finds room for this process's rows of the trainable parameters.

#include "Training/Masters.h"

#include "diecast/Support/Arithmetic.h"

namespace diecast {

using namespace schedule;

std::vector<ParameterId> findTrainable(const Schedule &schedule) {
  std::vector<ParameterId> trainable;
  for (const Reduction &reduction : schedule.reductions)
    for (const Gradient &gradient : reduction.gradients)
      trainable.push_back(gradient.parameter);
  std::ranges::sort(trainable);
  return trainable;
}

Masters::Masters(const Schedule &schedule, const WeightLayout &layout,
                 const World &world, const Weights *weights)
    : schedule(schedule), layout(layout),
      firstRank(world.getLocalRanks().front()),
      addresses(schedule.parameters.size()) {
  std::vector<std::pair<std::byte **, int64_t>> offsets;
  int64_t total = 0;
  for (ParameterId id : findTrainable(schedule)) {
    const Parameter &parameter = schedule.parameters[id];
    std::optional<GroupId> group = layout.getPlacement(id).group;
    bool isSlot = weights && parameter.storage == parameter.gather;
    if (!isSlot)
      forms.push_back(id);
    addresses[id].resize(group ? world.getLocalRanks().size() : 1);
    for (int64_t i = 0; i < std::ssize(addresses[id]); ++i) {
      if (isSlot) {
        addresses[id][i] = weights->getPlane(id, codesPlane, firstRank + i);
        continue;
      }
      int64_t size =
          roundUp(getStretch(id, firstRank + i).bytes, ShardLayout::alignment);
      offsets.emplace_back(&addresses[id][i], total);
      total += size;
      bytes += i == 0 ? size : 0;
    }
  }
  memory = Memory(total, "master weights");
  for (auto [address, offset] : offsets)
    *address = memory.get() + offset;

  for (ParameterId id = 0; id < schedule.parameters.size(); ++id)
    if (std::optional<ParameterId> original = schedule.parameters[id].copyOf;
        original && !addresses[*original].empty())
      forms.push_back(id);
}

std::byte *Masters::get(ParameterId id, int64_t rank) const {
  if (addresses[id].empty())
    return nullptr;
  return addresses[id][layout.getPlacement(id).group ? rank - firstRank : 0];
}

Stretch Masters::getStretch(ParameterId id, int64_t rank) const {
  auto [first, count] = layout.getRows(id, rank);
  return schedule.parameters[id].storage.getCodes().getEntries(first, count);
}

void Masters::moveTo(std::span<void *const> places, Link newLink,
                     bool hasValues) {
  std::vector<std::vector<std::byte *>> moved(addresses.size());
  for (auto place = places.begin(); ParameterId id : findTrainable(schedule)) {
    moved[id] = {static_cast<std::byte *>(*place++)};
    if (hasValues)
      newLink.upload(moved[id].front(), get(id, firstRank),
                     getStretch(id, firstRank).bytes);
  }
  addresses = std::move(moved);
  link = std::move(newLink);
  memory = {};
}

bool Masters::overlaps(const std::byte *data, int64_t size) const {
  auto begin = reinterpret_cast<uintptr_t>(data);
  for (ParameterId id = 0; id < addresses.size(); ++id)
    if (auto own = reinterpret_cast<uintptr_t>(get(id, firstRank));
        own && own < begin + size &&
        begin < own + getStretch(id, firstRank).bytes)
      return true;
  return false;
}

void Masters::write(ParameterId id, int64_t rank, const std::byte *rows) const {
  if (int64_t size = getStretch(id, rank).bytes; link)
    link->upload(get(id, rank), rows, size);
  else
    std::copy_n(rows, size, get(id, rank));
}

void Masters::gather(ParameterId id, std::byte *whole, World &world) const {
  world.together([&] {
    for (int64_t rank : world.getLocalRanks())
      if (Stretch own = getStretch(id, rank); link)
        link->download(whole + own.offset, get(id, rank), own.bytes);
      else
        std::copy_n(get(id, rank), own.bytes, whole + own.offset);
  });
  if (layout.getPlacement(id).group)
    world.gatherInPlace(
        {whole, size_t(schedule.parameters[id].storage.getByteSize())},
        getStretch(id, 0).bytes);
}

std::vector<MasterShard> Masters::view(int64_t rank) const {
  std::vector<MasterShard> shards;
  for (ParameterId id : findTrainable(schedule)) {
    const Parameter &parameter = schedule.parameters[id];
    const auto &[group, slot] = layout.getPlacement(id);
    shards.push_back({.names = parameter.names,
                      .wholeShape = parameter.storage.shape,
                      .shape = layout.getShardShape(id, rank),
                      .firstRow = group ? slot.getFirstRow(rank) : 0,
                      .rowsPerRank = slot.getNumRows(0),
                      .isSharded = group.has_value(),
                      .type = parameter.storage.format.element,
                      .data = get(id, rank)});
  }
  return shards;
}

} // namespace diecast
