// Ranks that mpirun started, one to a process.

#include "Runtime/Machine.h"
#include "Runtime/Memory.h"
#include "Runtime/Mpi.h"
#include "Runtime/World.h"
#include "diecast/Numerics/ShardLayout.h"
#include "diecast/Support/Arithmetic.h"
#include "diecast/Support/Text.h"

namespace diecast {
namespace {

constexpr int64_t alignment = ShardLayout::alignment;

class MpiWorld final : public World {
public:
  MpiWorld() : mpi(Mpi::get()) {
    mpi.check(mpi.commDup(mpi.world, &all));
    mpi.check(mpi.commSetErrhandler(all, mpi.errorsReturn));
    int processes = 0;
    mpi.check(mpi.commSize(all, &processes));
    mpi.check(mpi.commRank(all, &rank));
    mpi.check(
        mpi.commSplitType(all, MPI_COMM_TYPE_SHARED, rank, mpi.noInfo, &host));
    mpi.check(mpi.commSize(host, &hostSize));
    // MPI counts in ints, and a shard can exceed 2 GiB.
    mpi.check(mpi.typeContiguous(alignment, mpi.byte, &line));
    mpi.check(mpi.typeCommit(&line));
    size = processes;
    localRanks = {rank};
    shards.resize(size);
  }

  ~MpiWorld() override {
    if (std::uncaught_exceptions() && !failedTogether)
      mpi.abandoned = true;
    int finalized = 0;
    if (mpi.abandoned || mpi.finalized(&finalized) != MPI_SUCCESS || finalized)
      return;
    if (window)
      mpi.winFree(&window);
    mpi.typeFree(&line);
    mpi.commFree(&host);
    mpi.commFree(&all);
  }

  void together(const std::function<void()> &work) override {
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
    reduce(std::span(&firstToFail, 1), mpi.int64, mpi.min, all);
    failedTogether = firstToFail < size;
    if (!failedTogether)
      return;
    int64_t length = std::ssize(message);
    mpi.check(mpi.broadcast(&length, 1, mpi.int64, firstToFail, all));
    message.resize(length);
    mpi.check(
        mpi.broadcast(message.data(), length, mpi.byte, firstToFail, all));
    if (rank == 0)
      throw Error(message);
    throw PeerError(message);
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
  template <typename Value>
  void reduce(std::span<Value> values, MPI_Datatype type, MPI_Op op,
              MPI_Comm among) {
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
  int hostSize = 1;
  /// Holds the shards when there is no window.
  Memory memory;
  /// By group.
  std::vector<MPI_Request> requests;
  bool inFlight = false;
  bool failedTogether = false;
};

} // namespace

std::unique_ptr<World> joinMpiWorld() { return std::make_unique<MpiWorld>(); }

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
