// Ranks that reach each other through a host program's collectives.

#include "SharedMemory.h"
#include "diecast/Distributed/Collectives.h"
#include "diecast/Distributed/Cores.h"
#include "diecast/Support/Memory.h"
#include "diecast/Support/Text.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <map>
#include <utility>

namespace diecast {
namespace {

/// What a process tells the others before a run, and after any work.
struct Status {
  /// Tells apart the worlds that share their collectives.
  int64_t world = 0;
  int64_t runs = false;
  int64_t changedMasters = false;
  /// The length of the message of its fault.
  int64_t faultBytes = 0;
};

int64_t identifyHost() {
  std::array<char, 256> name{};
  gethostname(name.data(), name.size() - 1);
  return int64_t(std::hash<std::string_view>()(name.data()));
}

class LentWorld final : public World {
public:
  LentWorld(std::shared_ptr<Collectives> lent, double seconds)
      : collectives(std::move(lent)), rank(collectives->getRank()) {
    timeout = seconds;
    size = collectives->getSize();
    localRanks = {rank};
    shards.resize(size);
    statuses.resize(size);

    // A process that is still at work in another world then gets an error.
    shareStatus({});
    static std::atomic<int64_t> joined;
    id = exchange<int64_t>({++joined}).front();
    hosts = exchange<int64_t>({identifyHost()});
    hostSize = std::ranges::count(hosts, hosts[rank]);
    hostRank = std::count(hosts.begin(), hosts.begin() + rank, hosts[rank]);
  }

  void together(const std::function<void()> &work) override {
    checkUsable();
    std::string message;
    try {
      work();
    } catch (const std::exception &error) {
      if (isAbandoned)
        throw;
      message = blameRank(rank, error.what());
    }
    shareStatus({.faultBytes = std::ssize(message)});
    auto first = std::ranges::find_if(statuses, &Status::faultBytes);
    if (first == statuses.end())
      return;
    message.resize(first->faultBytes);
    std::string messages(message.size() * size, ' ');
    gather(std::span(message), messages.data());
    throw Error(messages.substr((first - statuses.begin()) * message.size(),
                                message.size()));
  }

  bool beginRun(bool changed) override {
    checkUsable();
    // The gather orders one rank's writes to its shards before another's reads.
    std::atomic_thread_fence(std::memory_order_seq_cst);
    shareStatus({.runs = true, .changedMasters = changed});
    std::atomic_thread_fence(std::memory_order_seq_cst);
    return std::ranges::any_of(statuses, &Status::changedMasters);
  }

  void abandonOnError(const std::function<void()> &work) override {
    try {
      work();
    } catch (const std::exception &error) {
      isAbandoned = true;
      throw Error(blameRank(rank, error.what()));
    }
  }

  bool tryBarrier() override {
    try {
      together([] {});
      return true;
    } catch (const Error &) {
      return false;
    }
  }

  int64_t shareCores() override {
    std::vector<int64_t> own = getAllowedCores(), users(own.size());
    std::vector<int64_t> all(own.size() * size);
    gather(std::span(own), all.data());
    for (size_t i = 0; i < all.size(); ++i)
      if (hosts[i / own.size()] == hosts[rank])
        users[i % own.size()] += all[i];
    return countThreads(users, hostSize);
  }

  void reduceMax(std::span<float> values) override {
    if (!values.empty())
      wait(collectives->startMax(values));
  }

  void reduceSum(std::span<int64_t> values) override {
    if (!values.empty())
      wait(collectives->startSum(values));
  }

  GatherMode allocateShards(int64_t bytes, GatherMode wanted) override {
    std::string obstacle = findOtherHosts();
    if (wanted != GatherMode::Collective && obstacle.empty()) {
      obstacle = shared.emplace(*this, bytes).getObstacle();
      if (obstacle.empty()) {
        for (int64_t owner = 0; owner < size; ++owner)
          shards[owner] = shared->getPart(owner);
        return GatherMode::Direct;
      }
      shared.reset();
    }
    allocateOwnShards(bytes, wanted, obstacle, memory);
    return GatherMode::Collective;
  }

  void publishShards() override {
    std::atomic_thread_fence(std::memory_order_seq_cst);
    int64_t nothing = 0;
    if (shared)
      reduceSum({&nothing, 1});
    std::atomic_thread_fence(std::memory_order_seq_cst);
  }

  void startGather(schedule::GroupId group, int64_t offset, int64_t bytes,
                   std::byte *destination) override {
    gathers[group] = collectives->startGather(
        {shards[rank] + offset, size_t(bytes)}, destination);
  }

  void waitGather(schedule::GroupId group) override { finish(gathers[group]); }

  void startScatter(schedule::ReductionId reduction,
                    const Scatter &scatter) override {
    scatters[reduction] = collectives->startScatter(scatter);
  }

  void waitScatter(schedule::ReductionId reduction) override {
    finish(scatters[reduction]);
  }

  void progress() override {}

private:
  using Pending = std::optional<Collectives::Ticket>;

  void checkUsable() const {
    if (process != getpid())
      throw Error("this process was forked; a session of several ranks works "
                  "only in the rank that made it");
    if (isAbandoned)
      throw Error("this session's job has ended, after an earlier error");
  }

  void wait(Collectives::Ticket ticket) {
    try {
      collectives->wait(ticket);
    } catch (const Error &) {
      isAbandoned = true;
      throw;
    }
  }

  void finish(Pending &pending) {
    if (Pending ticket = std::exchange(pending, std::nullopt))
      wait(*ticket);
  }

  template <typename Item> void gather(std::span<Item> own, Item *all) {
    wait(collectives->startGather(std::as_bytes(own),
                                  reinterpret_cast<std::byte *>(all)));
  }

  /// Fills `statuses`, and throws in all processes unless they are in step.
  void shareStatus(Status own) {
    own.world = id;
    gather(std::span(&own, 1), statuses.data());
    for (int64_t other = 1; other < size; ++other) {
      const Status &first = statuses.front(), &status = statuses[other];
      if (status.world != first.world)
        throw Error(concat("ranks 0 and ", other,
                           " use different models; every rank must make the "
                           "same calls in the same order"));
      if (status.runs != first.runs)
        throw Error(first.runs ? describeDisorder(0, other)
                               : describeDisorder(other, 0));
    }
  }

  std::shared_ptr<Collectives> collectives;
  int64_t rank;
  int64_t id = 0;
  pid_t process = getpid();
  bool isAbandoned = false;
  /// By rank.
  std::vector<Status> statuses;
  std::vector<int64_t> hosts;
  /// One of these two holds the shards.
  std::optional<SharedMemory> shared;
  Memory memory;
  std::map<schedule::GroupId, Pending> gathers;
  std::map<schedule::ReductionId, Pending> scatters;
};

} // namespace

std::unique_ptr<World> joinLentWorld(std::shared_ptr<Collectives> collectives,
                                     double timeout) {
  return std::make_unique<LentWorld>(std::move(collectives), timeout);
}

} // namespace diecast
