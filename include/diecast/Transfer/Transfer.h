// Sends versions of a model's weights from a trainer's ranks to receivers.

#ifndef DIECAST_TRANSFER_TRANSFER_H
#define DIECAST_TRANSFER_TRANSFER_H

#include "diecast/Numerics/Tensor.h"
#include "diecast/Support/Memory.h"
#include "diecast/Support/ThreadPool.h"
#include "diecast/Transfer/Piece.h"
#include "diecast/Transfer/Transport.h"

#include <mutex>
#include <optional>

namespace diecast::transfer {

class Protocol;

/// Consecutive rows of a tensor, or all of it, under any of its names.
struct Shard {
  TensorView view;
  int64_t firstRow = Rows::following;
};

/// What senders and receivers have in common. Members throw Error.
class Endpoint {
public:
  Endpoint(Manifest manifest, std::unique_ptr<Transport> transport,
           int64_t threads);
  Endpoint(const Endpoint &) = delete;

  const Manifest manifest;

protected:
  /// Checks the shard's shape against the tensor's.
  Rows getRows(const Shard &shard, const Manifest::Tensor &tensor) const;

  /// Does `work`, which uses the transport, unless an earlier failure has put
  /// this process out of step.
  void useTransport(const std::function<void()> &work);

  const uint64_t identity;
  const std::unique_ptr<Transport> transport;
  const ThreadPool pool;

private:
  std::mutex transportMutex;
  std::string breakdown;
};

class Sender : public Endpoint {
public:
  using Endpoint::Endpoint;

  /// Every sender calls it with the same version, and its own shards. Returns
  /// warnings about what the casts lost. On a transport with a way back, it
  /// also throws if a receiver refuses the version.
  std::vector<std::string> send(int64_t version, std::span<const Shard> shards);
};

/// One thread may receive while others use the current version.
class Receiver : public Endpoint {
public:
  using Endpoint::Endpoint;

  /// Whether a transfer is there within `seconds`.
  bool poll(double seconds);

  /// Waits at most `seconds` for a transfer to begin, and makes it the current
  /// version once all of it is checked. If it throws, nothing has changed.
  int64_t receive(double seconds);

  std::optional<int64_t> getVersion() const;

  /// Decodes the current version into the shards' memory, and returns its
  /// number. If it throws, it has written nothing.
  int64_t fill(std::span<const Shard> shards) const;

  /// Copies the current version of a tensor as it was sent, each plane to its
  /// one of `planes`, and returns its number.
  int64_t read(const std::string &name,
               const std::vector<void *> &planes) const;

  const Manifest::Tensor &getTensor(const std::string &name) const {
    return manifest.getTensors()[manifest.find(name)];
  }

private:
  void run(Protocol &protocol);
  void takeGroup(const Protocol &protocol, const Manifest::Group &group,
                 int64_t sender, ByteSpan message);
  void decode(const Manifest::Tensor &tensor, Rows rows,
              const TensorView &destination) const;
  int64_t requireVersion() const;

  /// Both are laid out as the manifest says.
  Memory current, next;
  std::optional<int64_t> version;
  /// Guards `current` and `version`.
  mutable std::mutex mutex;
};

} // namespace diecast::transfer

#endif // DIECAST_TRANSFER_TRANSFER_H
