// Encodes new weights beside the old ones, so that a fault changes nothing.

#include "Weights/Replace.h"

namespace diecast {

using namespace schedule;

HostWeights::HostWeights(const WeightLayout &layout, World &world) {
  world.together([&] {
    std::vector<std::byte *> shards(world.getSize());
    for (int64_t rank : world.getLocalRanks())
      shards[rank] =
          memory.emplace_back(layout.getShardBytes(), "weights").get();
    weights.emplace(layout, std::move(shards));
  });
}

NewMasters::NewMasters(const Schedule &schedule, const WeightLayout &layout,
                       World &world, const Masters &own, bool keepsOld)
    : schedule(schedule), world(world), own(own) {
  if (keepsOld || !own.isOnHost())
    world.together([&] { staged.emplace(schedule, layout, world); });
}

void NewMasters::commit(const FoundWeights &found,
                        const EncodedElsewhere &elsewhere) const {
  for (ParameterId id : findTrainable(schedule)) {
    if (!staged || !found.tensors[id] || elsewhere.contains(id))
      continue;
    for (int64_t rank : world.getLocalRanks())
      own.write(id, rank, staged->get(id, rank));
  }
}

static void copyParameter(ParameterId id, int64_t rank, const Weights &from,
                          const Weights &to) {
  for (size_t plane = 0; plane < to.getPlacement(id).slot.planes.size();
       ++plane)
    std::copy_n(from.getPlane(id, plane, rank),
                to.getStretch(id, plane, rank).bytes,
                to.getPlane(id, plane, rank));
}

LoadReport replaceWeights(const Schedule &schedule, const FoundWeights &found,
                          const Weights &weights, World &world,
                          const ThreadPool &pool, const Masters &masters) {
  HostWeights staged(weights, world);
  NewMasters newMasters(schedule, weights, world, masters, /*keepsOld=*/true);
  LoadReport report = loadWeights(schedule, found, *staged.weights, world, pool,
                                  &newMasters.get());
  // No peer reads these shards meanwhile, as every run ends with a barrier.
  for (ParameterId id = 0; id < schedule.parameters.size(); ++id) {
    if (!found.tensors[id])
      continue;
    if (!weights.getPlacement(id).group)
      copyParameter(id, 0, *staged.weights, weights);
    else
      for (int64_t rank : world.getLocalRanks())
        copyParameter(id, rank, *staged.weights, weights);
  }
  for (size_t i = 0; i < schedule.residents.size(); ++i)
    if (found.tensors[schedule.parameters.size() + i])
      std::copy_n(staged.weights->getResident(i),
                  weights.getResidentExtent(i).bytes, weights.getResident(i));
  newMasters.commit(found);
  world.publishShards();
  return report;
}

} // namespace diecast
