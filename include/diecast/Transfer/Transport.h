// Moves messages from senders to their peers, and knows nothing of tensors.

#ifndef DIECAST_TRANSFER_TRANSPORT_H
#define DIECAST_TRANSFER_TRANSPORT_H

#include "diecast/Support/Error.h"
#include "diecast/Transfer/Message.h"

#include <filesystem>
#include <functional>
#include <memory>

namespace diecast::transfer {

/// Who hears the senders in a round. In a round of Replies, the receivers speak
/// and the senders hear.
enum class Audience : uint8_t { Senders, Receivers, Everyone, Replies };

/// The processes of a transfer. Ranks count the senders, then the receivers.
struct Party {
  int64_t senders = 1;
  int64_t receivers = 1;
  int64_t rank = 0;
  /// The most seconds that one wait for another process takes.
  double timeout = 600;

  int64_t getSize() const { return senders + receivers; }
  bool isSender() const { return rank < senders; }
  bool hears(int64_t listener, Audience audience) const {
    return audience == Audience::Everyone ||
           (audience == Audience::Receivers) == (listener >= senders);
  }
  bool speaks(int64_t speaker, Audience audience) const {
    return (audience == Audience::Replies) == (speaker >= senders);
  }
  /// `sender 2`, or `receiver 0`.
  std::string getName(int64_t of) const;
  Error timeOut(std::string_view awaited) const;
};

/// Polls until `isDone`, at least once, and the longer the less often. False if
/// `seconds` pass first.
bool waitUntil(double seconds, const std::function<bool()> &isDone,
               double longestPause = 0.01);

/// A transfer is a number of rounds, in each of which every sender, or every
/// receiver, has one message. All processes run the same rounds. Members throw
/// Error.
class Transport {
public:
  using Take = std::function<void(int64_t speaker, ByteSpan message)>;

  explicit Transport(const Party &party) : party(party) {}
  Transport(const Transport &) = delete;
  virtual ~Transport() = default;

  /// For a receiver: whether a transfer is there within `seconds`. Waiting in
  /// vain does no harm.
  virtual bool awaitTransfer(double seconds) = 0;
  /// What is known of why none is.
  virtual std::string explainSilence() const {
    return "sender 0 has begun no new version";
  }

  /// A receiver has no `version` to give.
  virtual void begin(int64_t /*version*/) {}

  /// Sends a speaker's `message`, and in the audience calls `take` with each
  /// speaker's, in order. If it throws, it may keep the message's memory.
  virtual void runRound(Audience audience, Bytes &message,
                        const Take &take) = 0;

  /// For a sender. `fault` says why the transfer failed, if it did.
  virtual void end(const std::string & /*fault*/) {}

  /// True if it can run a round of Replies.
  virtual bool hasWayBack() const { return false; }

  /// False if a process that has left a transfer midway cannot join the next.
  virtual bool startsAfresh() const { return false; }

  const Party party;
};

/// Senders write to `folder`, and any number of receivers read at leisure.
std::unique_ptr<Transport> openFiles(const Party &party,
                                     const std::filesystem::path &folder);

/// The processes that mpirun started are the party, rank for rank.
std::unique_ptr<Transport> openMpi(const Party &party);

/// The processes find each other in `folder`. Each uses the GPU `device`, or
/// with `simulate` one of the simulator's.
std::unique_ptr<Transport> openNccl(const Party &party,
                                    const std::filesystem::path &folder,
                                    int device, bool simulate);

} // namespace diecast::transfer

#endif // DIECAST_TRANSFER_TRANSPORT_H
