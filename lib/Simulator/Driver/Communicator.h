// Collectives between processes on one host.

#ifndef DIECAST_LIB_SIMULATOR_DRIVER_COMMUNICATOR_H
#define DIECAST_LIB_SIMULATOR_DRIVER_COMMUNICATOR_H

#include "Driver/Collective.h"
#include "Driver/Counters.h"
#include "Driver/Stream.h"

namespace diecast::simulator {

/// One rank's end. The ranks share a sparse file, with a table of their
/// progress and then an outbox for each.
class Communicator : public std::enable_shared_from_this<Communicator> {
public:
  static constexpr int mostRanks = 64;

  static std::unique_ptr<SharedFile> makeRendezvous();

  /// Returns once all ranks have come.
  Communicator(const SharedFile::Name &rendezvous, int ranks, int rank,
               int device);
  Communicator(const Communicator &) = delete;
  Communicator &operator=(const Communicator &) = delete;
  ~Communicator();

  /// A range that this rank has no use for is empty.
  std::unique_ptr<Operation> makeRound(const Collective &collective, Range to,
                                       Range from, Counters::Links &links);

  /// As NCCL does in its first collective, blocks until all ranks have called
  /// it. Call it under the machine's lock.
  void connect();
  /// Ends queued work without its data, and drops what peers have not read.
  void abort();
  /// Whether a collective of this rank's cannot end, since a peer has aborted.
  bool hasLostPeer() const;

  const int ranks, rank, device;
  bool isFinalized = false;

private:
  struct Seat;
  class Round;

  SharedFile file;
  Seat *seats;
  uint64_t rounds = 0;
};

} // namespace diecast::simulator

#endif // DIECAST_LIB_SIMULATOR_DRIVER_COMMUNICATOR_H
