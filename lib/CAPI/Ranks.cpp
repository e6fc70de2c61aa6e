// The C API for ranks.

#include "Ranks.h"

#include "Boundary.h"
#include "diecast/Artifact/Verify.h"
#include "diecast/Distributed/Watchdog.h"
#include "diecast/Support/Text.h"

#include <atomic>

using namespace diecast;
using namespace diecast::capi;

using PiecesByRank = std::vector<std::vector<Scatter::Piece>>;

static std::vector<DiecastPiece> flatten(const PiecesByRank &pieces) {
  std::vector<DiecastPiece> flat;
  for (int64_t rank = 0; rank < std::ssize(pieces); ++rank)
    for (auto [data, bytes] : pieces[rank])
      if (bytes)
        flat.push_back({rank, const_cast<std::byte *>(data), bytes});
  return flat;
}

static PiecesByRank sortByRank(const DiecastPiece *pieces, int64_t count,
                               int64_t ranks) {
  PiecesByRank sorted(ranks);
  for (int64_t i = 0; i < count; ++i) {
    auto [rank, data, bytes] = (&require(pieces, "pieces"))[i];
    if (rank < 0 || rank >= ranks || bytes < 0 || (bytes && !data))
      throw Error(concat("expected a piece with data, for one of ", ranks,
                         " ranks, found ", bytes, " bytes for rank ", rank));
    sorted[rank].push_back({static_cast<std::byte *>(data), bytes});
  }
  return sorted;
}

namespace {

class HostCollectives final : public Collectives {
public:
  explicit HostCollectives(const DiecastCollectives &host) : host(host) {}

  int64_t getRank() const override { return host.rank; }
  int64_t getSize() const override { return host.size; }

  Ticket startGather(std::span<const std::byte> own, std::byte *all) override {
    return start(host.startGather, own.data(), std::ssize(own), all);
  }

  Ticket startScatter(const Scatter &scatter) override {
    std::vector sends = flatten(scatter.sends);
    std::vector receives = flatten(scatter.receives);
    return start(host.startExchange, sends.data(), std::ssize(sends),
                 receives.data(), std::ssize(receives));
  }

  Ticket startMax(std::span<float> values) override {
    return start(host.startMax, values.data(), std::ssize(values));
  }

  Ticket startSum(std::span<int64_t> values) override {
    return start(host.startSum, values.data(), std::ssize(values));
  }

  void wait(Ticket ticket) override {
    const char *fault = "a wait for the other ranks was interrupted";
    host.wait(host.context, ticket, &fault);
    if (fault)
      throw Error(fault);
  }

private:
  template <typename Function, typename... Arguments>
  Ticket start(Function function, Arguments... arguments) const {
    Ticket ticket = tickets++;
    function(host.context, ticket, arguments...);
    return ticket;
  }

  static inline std::atomic<Ticket> tickets;
  DiecastCollectives host;
};

} // namespace

std::shared_ptr<Collectives>
capi::unwrap(const DiecastCollectives *collectives) {
  const DiecastCollectives &host = require(collectives, "collectives");
  if (host.rank < 0 || host.rank >= host.size || host.size > schedule::maxRanks)
    throw Error(concat("expected a rank among 1 to ", schedule::maxRanks,
                       ", found rank ", host.rank, " of ", host.size));
  if (!host.startGather || !host.startExchange || !host.startMax ||
      !host.startSum || !host.wait)
    throw Error("expected every function of the collectives, found null");
  return std::make_shared<HostCollectives>(host);
}

DiecastError *diecastGetTimeout(double *seconds) {
  return guard([&] {
    require(seconds, "a place for the seconds") = readTimeout(defaultTimeout);
  });
}

DiecastError *diecastMpiExchange(const DiecastPiece *sends, int64_t numSends,
                                 const DiecastPiece *receives,
                                 int64_t numReceives) {
  return guard([&] {
    if (!getLauncherRank())
      throw Error("expected a process that Open MPI's mpirun started");
    // It is never destroyed, and leaves the job when MPI is finalised.
    static World &world = *joinMpiWorld(readTimeout(defaultTimeout)).release();
    Scatter scatter;
    world.together([&] {
      scatter = {sortByRank(sends, numSends, world.getSize()),
                 sortByRank(receives, numReceives, world.getSize())};
    });
    world.startScatter(0, scatter);
    world.waitScatter(0);
  });
}
