// Transfers between the processes of one mpirun job.

#include "diecast/Distributed/Mpi.h"
#include "diecast/Distributed/Watchdog.h"
#include "diecast/Distributed/World.h"
#include "diecast/Support/Text.h"
#include "diecast/Transfer/Links.h"

namespace diecast::transfer {
namespace {

/// Messages go point to point, since a collective cannot say who is late.
class MpiLinks final : public Links {
public:
  explicit MpiLinks(const Party &party)
      : mpi(Mpi::get()), sends(party.getSize()), receives(party.getSize()) {
    int size = 0, rank = 0;
    mpi.check(mpi.commSize(mpi.world, &size));
    mpi.check(mpi.commRank(mpi.world, &rank));
    if (size != party.getSize() || rank != party.rank) {
      mpi.abandoned = true;
      throw Error(concat("expected ", party.getName(party.rank), " to be rank ",
                         party.rank, " of ", party.getSize(), ", found rank ",
                         rank, " of ", size,
                         "; start the senders first, and then the receivers"));
    }
    if (mpi.timeout == 0)
      mpi.timeout = party.timeout;
    mpi.check(mpi.commDup(mpi.world, &comm));
    mpi.check(mpi.commSetErrhandler(comm, mpi.errorsReturn));
  }

  ~MpiLinks() override {
    if (mpi.isUsable())
      mpi.commFree(&comm);
  }

  void startSending(int64_t to, ByteSpan message) override {
    mpi.check(mpi.isend(message.data(), message.size(), mpi.byte, to, tag, comm,
                        &sends[to].emplace_back()));
  }

  std::optional<size_t> probe(int64_t from) override {
    int isThere = 0, size = 0;
    MPI_Status status;
    mpi.check(mpi.iprobe(from, tag, comm, &isThere, &status));
    if (!isThere)
      return std::nullopt;
    mpi.check(mpi.getCount(&status, mpi.byte, &size));
    return size;
  }

  void startReceiving(int64_t from, std::span<std::byte> message) override {
    mpi.check(mpi.irecv(message.data(), message.size(), mpi.byte, from, tag,
                        comm, &receives[from].emplace_back()));
  }

  bool hasSent(int64_t to) override { return test(sends[to]); }
  bool hasReceived(int64_t from) override { return test(receives[from]); }
  void abandon() override { mpi.abandoned = true; }

private:
  static constexpr int tag = 0;

  bool test(std::vector<MPI_Request> &requests) {
    int isDone = 0;
    mpi.check(mpi.testAll(requests.size(), requests.data(), &isDone,
                          MPI_STATUSES_IGNORE));
    if (isDone)
      requests.clear();
    return isDone;
  }

  Mpi &mpi;
  MPI_Comm comm = nullptr;
  std::vector<std::vector<MPI_Request>> sends, receives;
};

} // namespace

std::unique_ptr<Transport> openMpi(const Party &party) {
  if (!getLauncherRank())
    throw Error("the MPI transport needs processes that Open MPI's mpirun "
                "started; start the senders and receivers in one such job");
  Watchdog watchdog(party.timeout, "open the MPI transport");
  return openLinks(party, std::make_unique<MpiLinks>(party));
}

} // namespace diecast::transfer
