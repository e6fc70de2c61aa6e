// Writes the bytes that ranks would gather, for tests to compare with others'.
//
//   RuntimeTestShards ARTIFACT WEIGHTS RANKS FOLDER
//
// FOLDER gets NAME.codes and NAME.scales, with the ranks' rows end to end. The
// form for the backward pass is NAME.backward.

#include "Weights/Loader.h"

#include <fstream>
#include <iostream>

using namespace diecast;

static void writeShards(const Weights &weights, schedule::ParameterId id,
                        int64_t ranks, const std::string &stem) {
  const ShardLayout::Slot &slot = weights.getPlacement(id).slot;
  std::ofstream files[] = {std::ofstream(stem + ".codes"),
                           std::ofstream(stem + ".scales")};
  for (size_t plane = 0; plane < slot.planes.size(); ++plane)
    for (int64_t rank = 0; rank < (slot.planes[plane].spansRows ? 1 : ranks);
         ++rank)
      files[plane].write(
          reinterpret_cast<const char *>(weights.getPlane(id, plane, rank)),
          slot.getStretch(plane, rank).bytes);
}

int main(int argc, char **argv) try {
  if (argc != 5)
    return 2;
  Artifact artifact = readArtifact(argv[1]);
  const schedule::Schedule &schedule = artifact.schedule;
  int64_t ranks = std::stoll(argv[3]);
  std::unique_ptr<World> world = createLocalWorld(ranks);
  WeightLayout layout(schedule, ranks);
  world->allocateShards(layout.getShardBytes(), GatherMode::Direct);
  Weights weights(layout, world->getShards());
  loadWeights(schedule, findWeights(artifact, argv[2]), weights, *world,
              ThreadPool(1));
  for (schedule::ParameterId id = 0; id < schedule.parameters.size(); ++id) {
    const schedule::Parameter &parameter = schedule.parameters[id];
    writeShards(weights, id, ranks,
                std::string(argv[4]) + "/" + parameter.names.front() +
                    (parameter.copyOf ? ".backward" : ""));
  }
  return 0;
} catch (const std::exception &error) {
  std::cerr << error.what() << "\n";
  return 1;
}
