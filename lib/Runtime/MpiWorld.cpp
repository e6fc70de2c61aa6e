// Ranks that mpirun started, one to a process.

#include "Runtime/Machine.h"
#include "Runtime/Memory.h"
#include "Runtime/Mpi.h"
#include "Runtime/Watchdog.h"
#include "Runtime/World.h"
#include "diecast/Numerics/ShardLayout.h"
#include "diecast/Support/Arithmetic.h"
#include "diecast/Support/Text.h"

#include <chrono>

namespace diecast {
namespace {

constexpr int64_t alignment = ShardLayout::alignment;
constexpr const char *catchUp = "catch up";

class MpiWorld final : public World {
public:
  explicit MpiWorld(double seconds) : mpi(Mpi::get()) {
    timeout = mpi.timeout = seconds;
    mpi.check(mpi.commDup(mpi.world, &all));
    mpi.check(mpi.commSetErrhandler(all, mpi.errorsReturn));
    int processes = 0;
    mpi.check(mpi.commSize(all, &processes));
    mpi.check(mpi.commRank(all, &rank));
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
    if (!isInStep())
      return;
    Watchdog watchdog(timeout, catchUp);
    if (window)
      mpi.winFree(&window);
    mpi.typeFree(&line);
    mpi.commFree(&host);
    mpi.commFree(&all);
  }

  void together(const std::function<void()> &work) override {
    if (mpi.abandoned)
      throw Error("this process has left its MPI job, after an earlier error");
    std::string message;
    int64_t firstToFail = size;
    try {
      work();
    } catch (const std::exception &error) {
      if (mpi.abandoned)
        throw;
      message = blameRank(rank, error.what());
      firstToFail = rank;
    }
    firstToFail = agreeOnLeast(firstToFail);
    failedTogether = firstToFail < size;
    if (!failedTogether)
      return;
    Watchdog watchdog(timeout, catchUp);
    int64_t length = std::ssize(message);
    mpi.check(mpi.broadcast(&length, 1, mpi.int64, firstToFail, all));
    message.resize(length);
    mpi.check(
        mpi.broadcast(message.data(), length, mpi.byte, firstToFail, all));
    if (rank == 0)
      throw Error(message);
    throw PeerError(message);
  }

  void abandonOnError(const std::function<void()> &work) override {
    try {
      work();
    } catch (const std::exception &error) {
      mpi.abandoned = true;
      throw Error(blameRank(rank, error.what()));
    }
  }

  bool meet() override {
    if (!isInStep())
      return false;
    // A destructor cannot report a time-out, so here the watchdog does.
    Watchdog watchdog(timeout, catchUp);
    int64_t nothing = 0;
    mpi.abandoned = mpi.allreduce(MPI_IN_PLACE, &nothing, 1, mpi.int64, mpi.sum,
                                  all) != MPI_SUCCESS;
    return !mpi.abandoned;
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
    together([&] {
      if (wanted == GatherMode::Direct && !obstacle.empty())
        throw Error(concat("direct gathers need ", obstacle,
                           "; use --gather collective"));
      if (!shares) {
        memory = Memory(bytes, "weights");
        shards[rank] = memory.get();
      }
    });
    if (shares)
      allocateWindow(bytes);
    return shares ? GatherMode::Direct : GatherMode::Collective;
  }

  void publishShards() override {
    Watchdog watchdog(timeout, catchUp);
    if (window)
      mpi.check(mpi.winFence(0, window));
  }

  void startGather(schedule::GroupId group, int64_t offset, int64_t bytes,
                   std::byte *destination) override {
    if (group >= requests.size())
      requests.resize(group + 1, mpi.noRequest);
    int lines = bytes / alignment;
    mpi.check(mpi.iallgather(shards[rank] + offset, lines, line, destination,
                             lines, line, all, &requests[group]));
    inFlight = true;
  }

  void waitGather(schedule::GroupId group) override {
    Watchdog watchdog(timeout, "finish its all-gathers");
    mpi.check(mpi.wait(&requests[group], MPI_STATUS_IGNORE));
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
    int finalized = 0;
    return !mpi.abandoned && mpi.finalized(&finalized) == MPI_SUCCESS &&
           !finalized;
  }

  /// This is where a rank waits for another's work. It gives up by throwing,
  /// and not by the watchdog, so that files half written are removed.
  int64_t agreeOnLeast(int64_t value) {
    least = value;
    MPI_Request request = mpi.noRequest;
    mpi.check(mpi.iallreduce(MPI_IN_PLACE, &least, 1, mpi.int64, mpi.min, all,
                             &request));
    auto start = std::chrono::steady_clock::now();
    std::chrono::duration<double> limit(timeout);
    for (int done = 0;;) {
      mpi.check(mpi.testAll(1, &request, &done, MPI_STATUSES_IGNORE));
      if (done)
        return least;
      if (timeout > 0 && std::chrono::steady_clock::now() - start > limit) {
        mpi.abandoned = true;
        throw Error(describeTimeout(timeout, catchUp));
      }
    }
  }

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
      return concat("all ", size, " ranks on one host, found ", hostSize);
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
  }

  Mpi &mpi;
  MPI_Comm all = nullptr;
  MPI_Comm host = nullptr;
  MPI_Datatype line = nullptr;
  MPI_Win window = nullptr;
  int rank = 0;
  /// Holds the shards when there is no window.
  Memory memory;
  /// By group.
  std::vector<MPI_Request> requests;
  /// A reduction that is given up must not be left with a local variable.
  int64_t least = 0;
  bool inFlight = false;
  bool failedTogether = false;
};

} // namespace

std::unique_ptr<World> joinMpiWorld(double timeout) {
  Watchdog watchdog(timeout, "join the job");
  return std::make_unique<MpiWorld>(timeout);
}

std::optional<int64_t> getLauncherRank() {
  const char *rank = std::getenv("OMPI_COMM_WORLD_RANK");
  if (!rank)
    return std::nullopt;
  return std::strtoll(rank, nullptr, 10);
}

std::string blameRank(int64_t rank, std::string_view message) {
  return concat(rank ? concat("rank ", rank, ": ") : "", message);
}

} // namespace diecast
