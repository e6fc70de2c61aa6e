// A transport whose messages the Python package moves.

#include "TransferLinks.h"

#include "diecast/Support/Text.h"
#include "diecast/Transfer/Links.h"
#include "diecast/Transfer/Rendezvous.h"

using namespace diecast::transfer;

namespace diecast::capi {
namespace {

class ForeignLinks final : public Links {
public:
  ForeignLinks(const Party &party, const DiecastLinks &calls)
      : party(party), calls(calls) {}

  void connect(int64_t peer, ByteSpan address) {
    call(calls.connect, peer, address);
  }
  void startSending(int64_t to, ByteSpan message) override {
    call(calls.startSending, to, message);
  }
  std::optional<size_t> probe(int64_t from) override {
    int64_t size = call(calls.probe, from);
    return size < 0 ? std::nullopt : std::optional<size_t>(size);
  }
  void startReceiving(int64_t from, std::span<std::byte> message) override {
    call(calls.startReceiving, from, message);
  }
  bool hasSent(int64_t to) override { return call(calls.hasSent, to); }
  bool hasReceived(int64_t from) override {
    return call(calls.hasReceived, from);
  }

private:
  int64_t call(DiecastLinks::Call function, int64_t peer,
               ByteSpan bytes = {}) const {
    char fault[512] = "";
    int64_t result = function(peer, bytes.data(), std::ssize(bytes), fault);
    if (*fault)
      throw Error(concat("cannot reach ", party.getName(peer), ": ", fault));
    return result;
  }

  Party party;
  DiecastLinks calls;
};

} // namespace

std::unique_ptr<Transport> openForeignLinks(const Party &party,
                                            const std::filesystem::path &folder,
                                            const DiecastLinks &calls) {
  auto links = std::make_unique<ForeignLinks>(party, calls);
  Rendezvous rendezvous =
      joinRendezvous(folder, party, party.getSize(),
                     std::string_view(calls.address, calls.addressBytes));
  int64_t numPeers = party.isSender() ? party.getSize() : party.senders;
  for (int64_t peer = 0; peer < numPeers; ++peer)
    if (peer != party.rank)
      links->connect(peer, toBytes(rendezvous.addresses[peer]));
  return openLinks(party, std::move(links), calls.longestMessage);
}

} // namespace diecast::capi
