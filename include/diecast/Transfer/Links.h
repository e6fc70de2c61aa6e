// Makes a transport of any way in which one process can message another.

#ifndef DIECAST_TRANSFER_LINKS_H
#define DIECAST_TRANSFER_LINKS_H

#include "diecast/Transfer/Transport.h"

#include <optional>

namespace diecast::transfer {

/// Messages between two ranks keep their order. No member blocks, and each may
/// throw Error.
class Links {
public:
  /// No message is longer.
  static constexpr size_t longestMessage = 1 << 30;

  virtual ~Links() = default;

  virtual void startSending(int64_t to, ByteSpan message) = 0;
  /// The size of the next message from that rank, if it is there.
  virtual std::optional<size_t> probe(int64_t from) = 0;
  virtual void startReceiving(int64_t from, std::span<std::byte> message) = 0;

  /// True if all that was started, to or from this rank, has ended.
  virtual bool hasSent(int64_t to) = 0;
  virtual bool hasReceived(int64_t from) = 0;

  /// Says that what has been started will never be waited for.
  virtual void abandon() {}
};

/// Longer messages go in parts of `partBytes`.
std::unique_ptr<Transport> openLinks(const Party &party,
                                     std::unique_ptr<Links> links,
                                     size_t partBytes = Links::longestMessage);

} // namespace diecast::transfer

#endif // DIECAST_TRANSFER_LINKS_H
