// The rounds of one transfer, as far as senders and receivers run them alike.
//
//   round        to         each sender says
//   offers       everyone   its manifest, the version, and the rows it holds
//   maxima       senders    its amax of the scales that span senders
//   each group   receivers  its pieces of the group's tensors
//   verdicts     everyone   what encoding lost, or why it gave up
//
// On a transport with a way back, each receiver then replies to the senders,
// with why it refused the version if it did.
//
// A process that finds a fault still runs every round, with empty messages, so
// that all are in step for the next version.

#ifndef DIECAST_LIB_TRANSFER_PROTOCOL_H
#define DIECAST_LIB_TRANSFER_PROTOCOL_H

#include "diecast/Numerics/Codec.h"
#include "diecast/Transfer/Piece.h"
#include "diecast/Transfer/Transport.h"

namespace diecast::transfer {

class Protocol {
public:
  /// `identity` is the checksum of the manifest's text.
  Protocol(const Manifest &manifest, uint64_t identity, Transport &transport)
      : manifest(manifest), identity(identity), transport(transport),
        party(transport.party), numGroups(std::ssize(manifest.getGroups())) {}

  /// `held` has a sender's rows of each tensor, unless it has a `refusal`.
  void exchangeOffers(int64_t offered = 0, std::span<const Rows> held = {},
                      const std::string &refusal = "");

  /// An Error that `take` throws becomes the fault. It is not called after one.
  void exchange(Audience audience, Bytes &message, const Transport::Take &take);

  /// Takes a sender's losses of each tensor, and returns the warnings about all
  /// senders'.
  std::vector<std::string> exchangeVerdicts(std::span<const Losses> own = {});

  /// A receiver's refusal becomes a fault of the senders'.
  void exchangeReplies();

  /// Empty while all is well. Only then may the rest be asked for.
  const std::string &getFault() const { return fault; }
  /// Negative until it is known.
  int64_t getVersion() const { return version; }
  Piece getPiece(size_t tensor, int64_t sender) const;
  /// A piece of another version or place does not pass for this one.
  uint64_t getSeed(size_t tensor, int64_t sender) const;

  /// Sender 0's, so that a process with another manifest stays in step.
  int64_t getNumGroups() const { return numGroups; }

private:
  void takeOffer(int64_t sender, ByteSpan message);
  void attempt(const std::function<void()> &work);

  const Manifest &manifest;
  uint64_t identity;
  Transport &transport;
  const Party &party;
  int64_t numGroups;
  int64_t version = -1;
  std::string fault;
  /// By tensor, then sender.
  std::vector<Rows> rows;
};

} // namespace diecast::transfer

#endif // DIECAST_LIB_TRANSFER_PROTOCOL_H
