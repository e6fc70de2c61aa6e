// Ranks that mpirun started, one to a process.

#include "Membership.h"
#include "MpiScatter.h"
#include "diecast/Distributed/Cores.h"
#include "diecast/Distributed/Watchdog.h"
#include "diecast/Distributed/World.h"
#include "diecast/Numerics/ShardLayout.h"
#include "diecast/Support/Arithmetic.h"
#include "diecast/Support/Memory.h"
#include "diecast/Support/Text.h"

#include <sys/mman.h>

#include <atomic>
#include <deque>

namespace diecast {
namespace {

constexpr int64_t alignment = ShardLayout::alignment;
constexpr const char *catchUp = "catch up";

class MpiWorld final : public World {
public:
  explicit MpiWorld(double seconds)
      : mpi(Mpi::get()), membership(Membership::join()), all(membership.all),
        window(membership.window), rank(membership.rank) {
    timeout = seconds;
    int processes = 0;
    mpi.check(mpi.commSize(all, &processes));
    mpi.check(
        mpi.commSplitType(all, MPI_COMM_TYPE_SHARED, rank, mpi.noInfo, &host));
    int onHost = 0, placeOnHost = 0;
    mpi.check(mpi.commSize(host, &onHost));
    mpi.check(mpi.commRank(host, &placeOnHost));
    // MPI counts in ints, and a shard can exceed 2 GiB.
    mpi.check(mpi.typeContiguous(alignment, mpi.byte, &line));
    mpi.check(mpi.typeCommit(&line));
    size = processes;
    hostSize = onHost;
    hostRank = placeOnHost;
    localRanks = {rank};
    shards.resize(size);
  }

  ~MpiWorld() override {
    if (isInStep()) {
      mpi.typeFree(&line);
      mpi.commFree(&host);
      // The window stays until all have left, but no run can read it again.
      if (!ownPages.empty())
        madvise(ownPages.data(), ownPages.size(), MADV_REMOVE);
    }
    membership.leave();
  }

  void together(const std::function<void()> &work) override {
    checkMembership();
    std::string message;
    JobStatus own{.works = rank};
    try {
      work();
    } catch (const std::exception &error) {
      if (mpi.abandoned)
        throw;
      message = blameRank(rank, error.what());
      own.failed = rank;
    }
    int64_t firstToFail = reduceStatus(own).failed;
    if (firstToFail == JobStatus::nobody)
      return;
    Watchdog watchdog(timeout, catchUp);
    int64_t length = std::ssize(message);
    mpi.check(mpi.broadcast(&length, 1, mpi.int64, firstToFail, all));
    message.resize(length);
    mpi.check(
        mpi.broadcast(message.data(), length, mpi.byte, firstToFail, all));
    failTogether(message);
  }

  bool beginRun(bool changed) override {
    checkMembership();
    // The all-reduce orders one rank's writes to the window before another's
    // reads.
    std::atomic_thread_fence(std::memory_order_seq_cst);
    JobStatus status = reduceStatus(
        {.runs = rank, .changedMasters = changed ? rank : JobStatus::nobody});
    std::atomic_thread_fence(std::memory_order_seq_cst);
    return status.changedMasters != JobStatus::nobody;
  }

  void abandonOnError(const std::function<void()> &work) override {
    try {
      work();
    } catch (const std::exception &error) {
      mpi.abandoned = true;
      throw Error(blameRank(rank, error.what()));
    }
  }

  bool tryBarrier() override {
    if (!isInStep() || membership.isBrokenUp())
      return false;
    // A destructor cannot report a time-out, so here the watchdog does.
    Watchdog watchdog(timeout, catchUp);
    try {
      membership.reduceStatus({.leaves = rank}, /*timeout=*/0);
    } catch (const Error &) {
      return false;
    }
    return !membership.isBrokenUp();
  }

  int64_t shareCores() override {
    std::vector<int64_t> users = getAllowedCores();
    reduce(std::span(users), mpi.int64, mpi.sum, host);
    return countThreads(users, hostSize);
  }

  void reduceMax(std::span<float> values) override {
    reduce(values, mpi.float32, mpi.max, all);
  }

  void reduceSum(std::span<int64_t> values) override {
    reduce(values, mpi.int64, mpi.sum, all);
  }

  GatherMode allocateShards(int64_t bytes, GatherMode wanted) override {
    std::string obstacle = findObstacleToSharing(bytes);
    int64_t obstacles = !obstacle.empty();
    reduceSum({&obstacles, 1});
    bool shares = wanted != GatherMode::Collective && !obstacles;
    if (shares)
      allocateWindow(bytes);
    else
      allocateOwnShards(bytes, wanted, obstacle, memory);
    return shares ? GatherMode::Direct : GatherMode::Collective;
  }

  void publishShards() override {
    Watchdog watchdog(timeout, catchUp);
    if (window)
      mpi.check(mpi.winFence(0, window));
  }

  void startGather(schedule::GroupId group, int64_t offset, int64_t bytes,
                   std::byte *destination) override {
    int lines = bytes / alignment;
    mpi.check(mpi.iallgather(shards[rank] + offset, lines, line, destination,
                             lines, line, all, &getGather(group)));
    inFlight = true;
  }

  void waitGather(schedule::GroupId group) override {
    Watchdog watchdog(timeout, "finish its all-gathers");
    mpi.await(getGather(group));
  }

  void startScatter(schedule::ReductionId id, const Scatter &scatter) override {
    while (id >= scatters.size())
      scatters.emplace_back();
    scatters[id].start(scatter, all, getScatter(id));
    inFlight = true;
  }

  void waitScatter(schedule::ReductionId id) override {
    Watchdog watchdog(timeout, "finish its reduce-scatters");
    mpi.await(getScatter(id));
  }

  // Open MPI moves data only while it is being called.
  void progress() override {
    if (!inFlight)
      return;
    int done = 0;
    mpi.check(mpi.testAll(requests.size(), requests.data(), &done,
                          MPI_STATUSES_IGNORE));
    inFlight = !done;
  }

private:
  /// An exception that the others know nothing of puts this process out of
  /// step.
  bool isInStep() {
    if (std::uncaught_exceptions() && !failedTogether)
      mpi.abandoned = true;
    return mpi.isUsable();
  }

  void checkMembership() const {
    if (!mpi.isUsable() || membership.isBrokenUp())
      throw Error(
          mpi.abandoned || membership.isBrokenUp()
              ? "this session's MPI job has ended, after an earlier error"
              : "MPI has been finalised, or this process was forked; a "
                "session works only in the rank that made it");
  }

  [[noreturn]] void failTogether(const std::string &message,
                                 int64_t reporter = 0) {
    failedTogether = true;
    if (rank == reporter)
      throw Error(message);
    throw PeerError(message);
  }

  JobStatus reduceStatus(JobStatus own) {
    failedTogether = false;
    JobStatus status = membership.reduceStatus(own, timeout);
    if (status.leaves != JobStatus::nobody)
      failTogether(
          concat("rank ", status.leaves,
                 " has left the job while others go on; it has failed, "
                 "or has made fewer calls than they"),
          std::min(status.runs, status.works));
    if (std::max(status.runs, status.works) != JobStatus::nobody)
      failTogether(describeDisorder(status.runs, status.works));
    return status;
  }

  MPI_Request &getRequest(size_t position) {
    if (position >= requests.size())
      requests.resize(position + 1, mpi.noRequest);
    return requests[position];
  }
  MPI_Request &getGather(size_t group) { return getRequest(2 * group); }
  MPI_Request &getScatter(size_t id) { return getRequest(2 * id + 1); }

  template <typename Value>
  void reduce(std::span<Value> values, MPI_Datatype type, MPI_Op op,
              MPI_Comm among) {
    Watchdog watchdog(timeout, catchUp);
    if (!values.empty())
      mpi.check(mpi.allreduce(MPI_IN_PLACE, values.data(), values.size(), type,
                              op, among));
  }

  /// Empty if there is none. Open MPI keeps a window in a file, and hangs or
  /// crashes if that does not fit; containers often have only 64 MiB there.
  std::string findObstacleToSharing(int64_t bytes) const {
    if (hostSize != size)
      return findOtherHosts();
    const char *chosen = std::getenv("OMPI_MCA_osc_sm_backing_directory");
    const char *folder = chosen ? chosen : "/dev/shm";
    // Open MPI wants a twentieth to spare, and adds some state of its own.
    double needed = 1.05 * double(bytes + (1 << 16)) * double(size);
    std::error_code code;
    uintmax_t available = std::filesystem::space(folder, code).available;
    if (code || double(available) >= needed)
      return "";
    return concat(int64_t(needed), " bytes free in ", folder, ", found ",
                  available);
  }

  void allocateWindow(int64_t bytes) {
    Watchdog watchdog(timeout, catchUp);
    std::byte *base = nullptr;
    auto *result = static_cast<void *>(&base);
    mpi.check(mpi.winAllocateShared(bytes + alignment, 1, mpi.noInfo, all,
                                    result, &window));
    for (int owner = 0; owner < size; ++owner) {
      MPI_Aint extent = 0;
      int unit = 0;
      mpi.check(mpi.winSharedQuery(window, owner, &extent, &unit, result));
      // Every process maps whole pages, so all round up to the same byte.
      auto address = reinterpret_cast<intptr_t>(base);
      shards[owner] = base + (roundUp(address, alignment) - address);
    }
    int64_t page = sysconf(_SC_PAGESIZE);
    auto address = reinterpret_cast<intptr_t>(shards[rank]);
    int64_t skipped = roundUp(address, page) - address;
    if (bytes > skipped)
      ownPages = {shards[rank] + skipped,
                  size_t((bytes - skipped) / page * page)};
  }

  Mpi &mpi;
  Membership &membership;
  MPI_Comm all;
  MPI_Win &window;
  int rank;
  MPI_Comm host = nullptr;
  MPI_Datatype line = nullptr;
  /// The whole pages of this rank's part of the window.
  std::span<std::byte> ownPages;
  /// Holds the shards when there is no window.
  Memory memory;
  /// Those of gathers and of scatters, in turn.
  std::vector<MPI_Request> requests;
  std::deque<MpiScatter> scatters;
  bool inFlight = false;
  bool failedTogether = false;
};

} // namespace

std::unique_ptr<World> joinMpiWorld(double timeout) {
  Watchdog watchdog(timeout, "join the job");
  // By default, a rank that is done waits for as long as another takes to save
  // its results.
  Mpi::get().timeout = readTimeout(/*fallback=*/0);
  return std::make_unique<MpiWorld>(timeout);
}

} // namespace diecast
