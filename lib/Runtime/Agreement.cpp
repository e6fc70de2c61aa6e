// Compares what each process is about to run, and names what differs.

#include "Agreement.h"

#include "Weights/Weights.h"
#include "diecast/Artifact/Fingerprint.h"
#include "diecast/Support/Arithmetic.h"
#include "diecast/Support/Text.h"

namespace diecast {
namespace {

struct Setup {
  Fingerprint artifact;
  uint64_t layout = 0;
  uint64_t options = 0;
};

} // namespace

/// It follows from the schedule, but may differ between versions of Diecast.
static uint64_t hashLayout(const schedule::Schedule &schedule, int64_t ranks) {
  WeightLayout layout(schedule, ranks);
  std::vector<int64_t> numbers = {layout.getShardBytes()};
  for (schedule::ParameterId id = 0; id < schedule.parameters.size(); ++id) {
    const ShardLayout::Slot &slot = layout.getPlacement(id).slot;
    numbers.push_back(slot.rowsPerRank);
    numbers.insert(numbers.end(), slot.offsets.begin(), slot.offsets.end());
  }
  return hashBytes({reinterpret_cast<const char *>(numbers.data()),
                    std::span(numbers).size_bytes()});
}

static void compare(const Setup &first, const Setup &other, size_t rank) {
  auto require = [&](uint64_t expected, uint64_t found, const char *what,
                     const char *remedy) {
    if (expected != found)
      throw Error(concat("ranks 0 and ", rank, " differ in their ", what,
                         " (hashes ", std::hex, expected, " and ", found, "); ",
                         remedy));
  };
  const Fingerprint &a = first.artifact, &b = other.artifact;
  constexpr const char *sameFiles =
      "give every rank the same model and policy, and the same Diecast";
  require(a.target, b.target, "target", "give every rank the same --target");
  require(a.model, b.model, "model", sameFiles);
  require(a.policy, b.policy, "policy", sameFiles);
  require(first.layout, other.layout, "layout of weights", sameFiles);
  require(a.steps, b.steps, "compiled model or policy", sameFiles);
  if (a.processor == b.processor)
    require(a.kernels, b.kernels, "compiled model or policy", sameFiles);
  require(first.options, other.options, "gather mode or use of the simulator",
          "give every rank the same --gather and --simulate");
}

void checkAgreement(const Artifact &artifact, const SessionOptions &options,
                    World &world) {
  if (world.getSize() == std::ssize(world.getLocalRanks()))
    return;
  Setup setup;
  world.together([&] {
    setup = {Fingerprint(artifact),
             hashLayout(artifact.schedule, world.getSize()),
             uint64_t(options.gather) << 1 | options.simulate};
  });
  std::vector<Setup> setups = world.exchange(std::vector{setup});
  world.together([&] {
    for (size_t rank = 1; rank < setups.size(); ++rank)
      compare(setups.front(), setups[rank], rank);
  });
}

/// Hashes short runs of values from all over a tensor, since a rank reads no
/// more than its own rows in full.
static uint64_t hashSample(const SavedTensor &tensor) {
  constexpr int64_t runs = 8, longest = 128;
  int64_t size = *countElements(tensor.getShape());
  int64_t length = std::min(size, longest);
  std::vector<float> values(runs * length);
  for (int64_t run = 0; run < runs && length > 0; ++run)
    tensor.readFloats((size - length) * run / (runs - 1),
                      std::span(values).subspan(run * length, length),
                      Format{DType::F32});
  return hashBytes({reinterpret_cast<const char *>(values.data()),
                    std::span(values).size_bytes()});
}

void checkSameWeights(const schedule::Schedule &schedule,
                      const SavedWeights &saved, World &world) {
  if (world.getSize() == std::ssize(world.getLocalRanks()))
    return;
  // Ranks compare the largest and the least of each hash. Its 24 bits are exact
  // as a float, which is what ranks can reduce.
  std::vector<float> bounds;
  world.together([&] {
    for (size_t id = 0; id < schedule.parameters.size(); ++id) {
      const std::optional<SavedTensor> &tensor = saved.tensors[id];
      auto hash = float(tensor ? hashSample(*tensor) & 0xffffff : 0);
      bounds.insert(bounds.end(), {hash, 0x1p24F - hash});
    }
  });
  world.reduceMax(bounds);
  world.together([&] {
    for (size_t id = 0; id < schedule.parameters.size(); ++id)
      if (bounds[2 * id] != 0x1p24F - bounds[2 * id + 1])
        throw Error(concat(
            "ranks differ in the values of '",
            schedule.parameters[id].names.front(),
            "', of which each would supply its own rows; give every rank the "
            "same weights, or the same seed"));
  });
}

} // namespace diecast
