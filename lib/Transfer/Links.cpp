// Makes a transport of any way in which one process can message another.

#include "diecast/Transfer/Links.h"

#include <list>
#include <mutex>

namespace diecast::transfer {

/// A peer that was given up may still read or write the memory of a message,
/// so it is kept for as long as the process lives.
static void keepForever(Bytes bytes) {
  static std::mutex mutex;
  static auto &kept = *new std::list<Bytes>;
  std::scoped_lock lock(mutex);
  kept.push_back(std::move(bytes));
}

namespace {

class LinkTransport final : public Transport {
public:
  LinkTransport(const Party &party, std::unique_ptr<Links> links,
                size_t partBytes)
      : Transport(party), links(std::move(links)), partBytes(partBytes) {}

  bool awaitTransfer(double seconds) override {
    return waitUntil(seconds, [&] { return links->probe(0).has_value(); });
  }

  bool hasWayBack() const override { return true; }

  void runRound(Audience audience, Bytes &message, const Take &take) override {
    try {
      std::vector<int64_t> listeners;
      for (int64_t rank = 0; rank < party.getSize(); ++rank)
        if (rank != party.rank && party.speaks(party.rank, audience) &&
            party.hears(rank, audience))
          listeners.push_back(rank);
      for (int64_t rank : listeners)
        startSending(rank, message);
      if (party.hears(party.rank, audience))
        for (int64_t rank = 0; rank < party.getSize(); ++rank)
          if (party.speaks(rank, audience))
            take(rank, rank == party.rank ? message : receive(rank));
      for (int64_t rank : listeners)
        await(rank, [&] { return links->hasSent(rank); });
    } catch (...) {
      links->abandon();
      keepForever(std::move(message));
      keepForever(std::move(incoming));
      throw;
    }
  }

private:
  /// Bytes may move only while they are polled for, so the pauses are short.
  void await(int64_t rank, const std::function<bool()> &isDone) const {
    if (!waitUntil(party.timeout, isDone, /*longestPause=*/2e-4))
      throw party.timeOut(party.getName(rank));
  }

  /// A part that is short, or empty, ends the message.
  void startSending(int64_t to, ByteSpan message) {
    for (size_t at = 0; at <= message.size(); at += partBytes)
      links->startSending(
          to, message.subspan(at, std::min(partBytes, message.size() - at)));
  }

  const Bytes &receive(int64_t from) {
    size_t size = 0;
    for (std::optional<size_t> part; !part || *part == partBytes;) {
      await(from, [&] { return (part = links->probe(from)).has_value(); });
      if (*part > partBytes)
        throw Error("a message from " + party.getName(from) +
                    " has a damaged size");
      incoming.resize(std::max(incoming.size(), size + *part));
      links->startReceiving(from, std::span(incoming).subspan(size, *part));
      await(from, [&] { return links->hasReceived(from); });
      size += *part;
    }
    incoming.resize(size);
    return incoming;
  }

  std::unique_ptr<Links> links;
  size_t partBytes;
  Bytes incoming;
};

} // namespace

std::unique_ptr<Transport>
openLinks(const Party &party, std::unique_ptr<Links> links, size_t partBytes) {
  return std::make_unique<LinkTransport>(party, std::move(links), partBytes);
}

} // namespace diecast::transfer
