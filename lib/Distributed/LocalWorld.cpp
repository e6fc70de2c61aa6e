// Ranks that share one process, and take turns.

#include "diecast/Distributed/Cores.h"
#include "diecast/Distributed/World.h"
#include "diecast/Support/Memory.h"

#include <algorithm>

namespace diecast {
namespace {

class LocalWorld final : public World {
public:
  explicit LocalWorld(int64_t ranks) {
    size = hostSize = ranks;
    for (int64_t rank = 0; rank < ranks; ++rank)
      localRanks.push_back(rank);
  }

  void together(const std::function<void()> &work) override { work(); }
  void abandonOnError(const std::function<void()> &work) override { work(); }
  bool beginRun(bool changed) override { return changed; }
  bool tryBarrier() override { return true; }
  int64_t shareCores() override { return countThreads(getAllowedCores(), 1); }
  void reduceMax(std::span<float>) override {}
  void reduceSum(std::span<int64_t>) override {}

  GatherMode allocateShards(int64_t bytes, GatherMode wanted) override {
    for (int64_t rank = 0; rank < size; ++rank)
      shards.push_back(memory.emplace_back(bytes, "weights").get());
    return wanted == GatherMode::Auto ? GatherMode::Direct : wanted;
  }

  void publishShards() override {}

  // Shards do not change during a run, so no rank has to wait for another.
  void startGather(schedule::GroupId, int64_t offset, int64_t bytes,
                   std::byte *destination) override {
    for (const std::byte *source : shards)
      destination = std::copy_n(source + offset, bytes, destination);
  }

  void waitGather(schedule::GroupId) override {}
  void startScatter(schedule::ReductionId, const Scatter &) override {}
  void waitScatter(schedule::ReductionId) override {}
  void progress() override {}

private:
  std::vector<Memory> memory;
};

} // namespace

std::unique_ptr<World> createLocalWorld(int64_t ranks) {
  return std::make_unique<LocalWorld>(ranks);
}

} // namespace diecast
