// What a host program lends the runtime so that its processes can be ranks.

#ifndef DIECAST_DISTRIBUTED_COLLECTIVES_H
#define DIECAST_DISTRIBUTED_COLLECTIVES_H

#include "diecast/Distributed/World.h"

namespace diecast {

/// Every process starts the same operations in the same order. An operation's
/// memory lasts until `wait` has returned for its ticket.
class Collectives {
public:
  using Ticket = int64_t;

  virtual ~Collectives() = default;

  virtual int64_t getRank() const = 0;
  virtual int64_t getSize() const = 0;

  /// Copies every process's `own` bytes to `all`, end to end.
  virtual Ticket startGather(std::span<const std::byte> own,
                             std::byte *all) = 0;
  virtual Ticket startScatter(const Scatter &scatter) = 0;
  virtual Ticket startMax(std::span<float> values) = 0;
  virtual Ticket startSum(std::span<int64_t> values) = 0;

  /// Throws Error if the operation has failed.
  virtual void wait(Ticket ticket) = 0;
};

/// One rank in each process. `timeout` is for getTimeout. Throws Error.
std::unique_ptr<World> joinLentWorld(std::shared_ptr<Collectives> collectives,
                                     double timeout);

} // namespace diecast

#endif // DIECAST_DISTRIBUTED_COLLECTIVES_H
