// The ranks of a job, and the ways in which they reach each other.

#ifndef DIECAST_LIB_RUNTIME_WORLD_H
#define DIECAST_LIB_RUNTIME_WORLD_H

#include "diecast/Runtime/Session.h"

namespace diecast {

/// Every member that is not const is collective: all processes call it, in the
/// same order. Only the gathers may be called inside `together`.
class World {
public:
  virtual ~World() = default;

  int64_t getSize() const { return size; }
  /// Consecutive.
  const std::vector<int64_t> &getLocalRanks() const { return localRanks; }

  /// Runs `work`, and throws in every process if it threw in any.
  virtual void together(const std::function<void()> &work) = 0;

  /// This process's share of its host's cores.
  virtual int64_t shareCores() = 0;

  /// Over processes, not ranks.
  virtual void reduceMax(std::span<float> values) = 0;
  virtual void reduceSum(std::span<int64_t> values) = 0;

  /// Gives each rank `bytes` of aligned memory for its shards, once.
  /// Returns the mode that this allows, which is not Auto.
  virtual GatherMode allocateShards(int64_t bytes, GatherMode wanted) = 0;

  /// For a local rank, or in Direct mode for any.
  std::byte *getShards(int64_t rank) const { return shards[rank]; }

  /// Makes what each rank wrote to its shards visible to the others.
  virtual void publishShards() = 0;

  /// Begins to copy the `bytes` at `offset` of every rank's shards, end to end,
  /// to `destination`. Both are multiples of ShardLayout::alignment.
  virtual void startGather(schedule::GroupId group, int64_t offset,
                           int64_t bytes, std::byte *destination) = 0;
  virtual void waitGather(schedule::GroupId group) = 0;

  /// Lets gathers in flight move on. Not collective.
  virtual void progress() = 0;

protected:
  int64_t size = 1;
  std::vector<int64_t> localRanks;
  std::vector<std::byte *> shards;
};

/// All ranks in this process.
std::unique_ptr<World> createLocalWorld(int64_t ranks);

/// One rank in each process that mpirun started. Throws Error.
std::unique_ptr<World> joinMpiWorld();

/// The rank that mpirun gave this process, if it started it.
std::optional<int64_t> getLauncherRank();

/// Says which rank a fault is from, unless it is the first.
std::string blameRank(int64_t rank, std::string_view message);

} // namespace diecast

#endif // DIECAST_LIB_RUNTIME_WORLD_H
