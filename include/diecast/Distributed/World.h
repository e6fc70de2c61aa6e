// The ranks of a job, and the ways in which they reach each other.

#ifndef DIECAST_DISTRIBUTED_WORLD_H
#define DIECAST_DISTRIBUTED_WORLD_H

#include "diecast/Artifact/Schedule.h"
#include "diecast/Distributed/GatherMode.h"
#include "diecast/Distributed/Launcher.h"
#include "diecast/Distributed/PeerError.h"

#include <cstring>
#include <functional>
#include <memory>
#include <span>

namespace diecast {

class Memory;

/// What one process sends to each rank, and where it receives from each. A
/// sender's pieces match their receiver's, in order and in size.
struct Scatter {
  struct Piece {
    const std::byte *data = nullptr;
    int64_t bytes = 0;

    bool operator==(const Piece &) const = default;
  };

  /// By rank. The process's own have no bytes.
  std::vector<std::vector<Piece>> sends;
  std::vector<std::vector<Piece>> receives;

  bool operator==(const Scatter &) const = default;
};

/// Every member that is not const is collective: all processes call it, in the
/// same order. Only gathers and scatters may be called inside `together`.
class World {
public:
  virtual ~World() = default;

  int64_t getSize() const { return size; }
  /// Consecutive.
  const std::vector<int64_t> &getLocalRanks() const { return localRanks; }
  /// How many ranks this host has, and the first local rank's place among them.
  int64_t getHostSize() const { return hostSize; }
  int64_t getHostRank() const { return hostRank; }
  /// The most seconds to wait for another process, or 0 for no limit.
  double getTimeout() const { return timeout; }

  /// Runs `work`, and throws in every process if it threw in any.
  virtual void together(const std::function<void()> &work) = 0;

  /// Waits until all processes are about to run, and returns true if any has
  /// `changed` its masters. What each wrote before is then there to be read.
  /// Throws Error in all if one has left, or is making another call.
  virtual bool beginRun(bool changed) = 0;

  /// For `work` inside `together` that other processes wait for. If it throws,
  /// this process leaves the job alone, and mpirun ends the others. Not
  /// collective.
  virtual void abandonOnError(const std::function<void()> &work) = 0;

  /// A barrier for destructors, which cannot throw. False if this process is
  /// out of step with the others, so that they may not have reached it.
  virtual bool tryBarrier() = 0;

  /// This process's share of its host's cores.
  virtual int64_t shareCores() = 0;

  /// Over processes, not ranks.
  virtual void reduceMax(std::span<float> values) = 0;
  virtual void reduceSum(std::span<int64_t> values) = 0;

  /// Takes an item for each local rank, and returns every rank's.
  template <typename Item>
  std::vector<Item> exchange(const std::vector<Item> &local) {
    constexpr size_t wordBytes = sizeof(int64_t);
    static_assert(sizeof(Item) % wordBytes == 0);
    constexpr size_t width = sizeof(Item) / wordBytes;
    // Each word is zero in all processes but one.
    std::vector<int64_t> words(size * width);
    std::memcpy(&words[localRanks.front() * width], local.data(),
                local.size() * sizeof(Item));
    reduceSum(words);
    std::vector<Item> all(size);
    std::memcpy(all.data(), words.data(), size * sizeof(Item));
    return all;
  }

  /// Throws Error in all processes unless all have the same `what`.
  void requireSame(int64_t value, const char *what);

  /// Gives each rank `bytes` of aligned memory for its shards, once.
  /// Returns the mode that this allows, which is not Auto.
  virtual GatherMode allocateShards(int64_t bytes, GatherMode wanted) = 0;

  /// By rank. Those of other processes are null, except in Direct mode.
  const std::vector<std::byte *> &getShards() const { return shards; }

  /// Makes what each rank wrote to its shards visible to the others.
  virtual void publishShards() = 0;

  /// Begins to copy the `bytes` at `offset` of every rank's shards, end to end,
  /// to `destination`. Both are multiples of ShardLayout::alignment.
  virtual void startGather(schedule::GroupId group, int64_t offset,
                           int64_t bytes, std::byte *destination) = 0;
  virtual void waitGather(schedule::GroupId group) = 0;

  /// Begins an all-to-all between processes. The pieces must last until the
  /// wait, and those received into are written.
  virtual void startScatter(schedule::ReductionId id,
                            const Scatter &scatter) = 0;
  virtual void waitScatter(schedule::ReductionId id) = 0;

  /// Completes `whole`, of which rank r has the `stride` bytes from r * stride,
  /// or as many as are left. Not for use during a run.
  void gatherInPlace(std::span<std::byte> whole, int64_t stride);

  /// Lets gathers and scatters in flight move on. Not collective.
  virtual void progress() = 0;

protected:
  /// What direct gathers need if some ranks are on other hosts, or else empty.
  std::string findOtherHosts() const;

  /// Puts this process's shards in `memory`, unless Direct mode is `wanted`
  /// and has an `obstacle`.
  void allocateOwnShards(int64_t bytes, GatherMode wanted,
                         const std::string &obstacle, Memory &memory);

  /// Says that rank `runs` is about to run, and rank `works` is not.
  static std::string describeDisorder(int64_t runs, int64_t works);

  int64_t size = 1;
  int64_t hostSize = 1;
  int64_t hostRank = 0;
  double timeout = 0;
  std::vector<int64_t> localRanks;
  std::vector<std::byte *> shards;
};

/// All ranks in this process.
std::unique_ptr<World> createLocalWorld(int64_t ranks);

/// One rank in each process that mpirun started. `timeout` is for getTimeout.
/// Throws Error.
std::unique_ptr<World> joinMpiWorld(double timeout);

/// Says which rank a fault is from, unless it is the first.
std::string blameRank(int64_t rank, std::string_view message);

} // namespace diecast

#endif // DIECAST_DISTRIBUTED_WORLD_H
