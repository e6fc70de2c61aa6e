// Passes each rank's bytes, with their states, through a shared file.

#include "Driver/Communicator.h"

#include "Driver/Error.h"
#include "Driver/Scheduler.h"
#include "Driver/Transfer.h"

#include <algorithm>
#include <atomic>
#include <sys/mman.h>
#include <thread>

namespace diecast::simulator {

/// Written by its own rank alone. All zero at first.
struct Communicator::Seat {
  std::atomic<int> ranks, device;
  std::atomic<bool> isConnected, hasAborted;
  /// The last round that is in its outbox, and that it has read from all.
  std::atomic<uint64_t> posted, collected;
  /// What it has posted for.
  Collective collective;
};

static uint64_t getOutbox(int rank) { return uint64_t(rank + 1) << 38; }

class Communicator::Round : public Transfer {
public:
  Round(std::shared_ptr<Communicator> owner, const Collective &collective,
        Range to, Range from, Counters::Links &links)
      : owner(std::move(owner)), collective(collective), links(links) {
    destination = std::move(to);
    source = std::move(from);
    int rank = this->owner->rank;
    requireValue(!source.overlaps(destination) ||
                     source.offset + getSentOffset(rank) ==
                         getPart(rank).offset,
                 "expected buffers that are apart, or the rank's own part");
    round = ++this->owner->rounds;
  }

  std::string describe() const override { return collective.describe(); }

  bool release() override {
    checkSource();
    for (int rank = 0; rank < (gathers() ? owner->ranks : 1); ++rank)
      if (Range part = getPart(rank); !part.overlaps(source)) {
        checkSettled(part, "writes");
        part.setStates(ByteState::InFlight);
      }
    return true;
  }

  Progress advance() override {
    if (getSeat().hasAborted) {
      drop();
      return Progress::Done;
    }
    if (owner->hasLostPeer())
      return Progress::Blocked;
    if (getSeat().posted < round) {
      if (!haveAllReached(&Seat::collected, round - 1))
        return Progress::Blocked;
      post();
    }
    return haveAllReached(&Seat::posted, round) ? Progress::Landable
                                                : Progress::Blocked;
  }

  void land() override {
    checkSource();
    for (int rank = 0; rank < owner->ranks; ++rank)
      if (const Collective &other = owner->seats[rank].collective;
          other != collective)
        throw Fault(join("expected every rank to make ",
                         collective.describe(/*inFull=*/true), ", found ",
                         other.describe(/*inFull=*/true), " on rank ", rank));
    for (int rank = 0; rank < owner->ranks && destination.size; ++rank)
      if (collective.getSentBytes(rank, owner->ranks))
        collect(rank);
    getSeat().collected = round;
  }

private:
  Seat &getSeat() const { return owner->seats[owner->rank]; }
  bool gathers() const {
    return collective.kind == Collective::Kind::AllGather;
  }

  /// Where what `rank` sends arrives.
  Range getPart(int rank) const {
    if (!gathers())
      return destination;
    return {destination.allocation, destination.offset + rank * source.size,
            source.size};
  }

  /// Of the bytes for `rank`, among those that a rank sends.
  uint64_t getSentOffset(int rank) const {
    return collective.kind == Collective::Kind::ReduceScatter
               ? rank * collective.getBytes()
               : 0;
  }

  void collect(int rank) const {
    Range part = getPart(rank);
    uint64_t data = getOutbox(rank) + getSentOffset(owner->rank);
    uint64_t states = data + collective.getSentBytes(rank, owner->ranks);
    links[{owner->seats[rank].device, owner->device}] += part.size;
    if (!collective.sums()) {
      owner->file.read(data, part.getData().data(), part.size);
      owner->file.read(states, part.getStates().data(), part.size);
      return;
    }
    std::vector<std::byte> terms(part.size);
    std::vector<ByteState> given(part.size);
    owner->file.read(data, terms.data(), part.size);
    owner->file.read(states, given.data(), part.size);
    collective.add(terms, rank == 0, owner->ranks, part.getData());
    // One term that was never written spoils the sum.
    std::span<ByteState> held = part.getStates();
    for (size_t i = 0; i < part.size; ++i)
      if (rank == 0 || given[i] == ByteState::Uninitialised)
        held[i] = given[i];
  }

  bool haveAllReached(std::atomic<uint64_t> Seat::*stage, uint64_t goal) const {
    return std::all_of(owner->seats, owner->seats + owner->ranks,
                       [&](const Seat &seat) { return seat.*stage >= goal; });
  }

  void post() const {
    checkSource();
    uint64_t size = source.size, outbox = getOutbox(owner->rank);
    owner->file.write(outbox, source.getData().data(), size);
    owner->file.write(outbox + size, source.getStates().data(), size);
    getSeat().collective = collective;
    getSeat().posted = round;
  }

  std::shared_ptr<Communicator> owner;
  Collective collective;
  uint64_t round;
  Counters::Links &links;
};

std::unique_ptr<SharedFile> Communicator::makeRendezvous() {
  return std::make_unique<SharedFile>(getOutbox(mostRanks));
}

Communicator::Communicator(const SharedFile::Name &rendezvous, int ranks,
                           int rank, int device)
    : ranks(ranks), rank(rank), device(device), file(rendezvous) {
  requireValue(0 <= rank && rank < ranks && ranks <= mostRanks,
               "expected one of at most ", mostRanks, " ranks, found rank ",
               rank, " of ", ranks);
  seats = static_cast<Seat *>(file.map(nullptr, ranks * sizeof(Seat)));
  seats[rank].device = device;
  seats[rank].ranks = ranks;
  auto deadline = std::chrono::steady_clock::now() + patience;
  for (int other = 0; other < ranks; ++other) {
    while (!seats[other].ranks) {
      if (std::chrono::steady_clock::now() > deadline)
        throw Fault(join("deadlock: rank ", other, " has not arrived in ",
                         patience.count(), " s"));
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
    requireValue(seats[other].ranks == ranks, "expected ", ranks,
                 " ranks, found that rank ", other, " expects another number");
    require(other == rank || seats[other].device != device,
            CUDA_ERROR_NOT_PERMITTED, "Duplicate GPU detected: ranks ", rank,
            " and ", other, " are both on device ", device);
  }
}

Communicator::~Communicator() { munmap(seats, ranks * sizeof(Seat)); }

void Communicator::connect() {
  seats[rank].isConnected = true;
  auto deadline = std::chrono::steady_clock::now() + patience;
  for (int other = 0; other < ranks; ++other)
    while (!seats[other].isConnected && !seats[other].hasAborted &&
           !seats[rank].hasAborted) {
      if (std::chrono::steady_clock::now() > deadline)
        throw Fault(join("deadlock: rank ", other,
                         " has made no collective in ", patience.count(),
                         " s"));
      pauseCall();
    }
}

void Communicator::abort() { seats[rank].hasAborted = true; }

bool Communicator::hasLostPeer() const {
  return seats[rank].collected < rounds &&
         std::any_of(
             seats, seats + ranks,
             [](const Seat &seat) { return seat.hasAborted.load(); });
}

std::unique_ptr<Operation> Communicator::makeRound(const Collective &collective,
                                                   Range to, Range from,
                                                   Counters::Links &links) {
  return std::make_unique<Round>(shared_from_this(), collective, std::move(to),
                                 std::move(from), links);
}

} // namespace diecast::simulator
