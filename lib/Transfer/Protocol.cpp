// The rounds of one transfer, as far as senders and receivers run them alike.

#include "Protocol.h"

#include "diecast/Numerics/Losses.h"
#include "diecast/Support/Text.h"

namespace diecast::transfer {

/// Changes with the meaning of any message. Version 2 added the replies, which
/// a folder of files has no part of.
static int64_t getProtocolVersion(const Transport &transport) {
  return transport.hasWayBack() ? 2 : 1;
}

void Protocol::attempt(const std::function<void()> &work) {
  try {
    if (fault.empty())
      work();
  } catch (const Error &error) {
    fault = error.what();
  }
}

void Protocol::exchange(Audience audience, Bytes &message,
                        const Transport::Take &take) {
  transport.runRound(audience, message, [&](int64_t sender, ByteSpan bytes) {
    attempt([&] { take(sender, bytes); });
  });
}

void Protocol::takeOffer(int64_t sender, ByteSpan message) {
  std::string name = party.getName(sender), own = party.getName(party.rank);
  MessageReader reader(message, "the header from " + name);
  int64_t protocolVersion = getProtocolVersion(transport);
  if (int64_t found = reader.readNumber(); found != protocolVersion)
    throw Error(concat("expected protocol ", protocolVersion, ", found that ",
                       name, " speaks protocol ", found,
                       "; run one release of Diecast everywhere"));
  int64_t groups = reader.readNumber(), offered = reader.readNumber();
  reader.require(0 <= groups && groups <= Manifest::maxTensors);
  if (sender == 0) {
    numGroups = groups;
    version = offered;
  }
  if (offered != version)
    throw Error(concat("sender 0 has version ", version, ", and ", name,
                       " version ", offered, "; give all senders the same"));
  if (reader.readNumber() != party.senders)
    throw Error(
        concat(name, " and ", own, " expect different numbers of senders"));
  if (uint64_t(reader.readNumber()) != identity)
    throw Error(concat(name, " and ", own,
                       " have different manifests; make one from the model and "
                       "its policy, and give it to all"));
  if (std::string refusal = reader.readText(); !refusal.empty())
    throw Error(concat(name, ": ", refusal));
  size_t index = sender;
  for (const Manifest::Tensor &tensor : manifest.getTensors()) {
    Rows held{reader.readNumber(), reader.readNumber()};
    int64_t total = tensor.encoding.getNumRows();
    reader.require(Rows::following <= held.first && held.first <= total &&
                   0 <= held.count && held.count <= total);
    rows[index] = held;
    index += party.senders;
  }
}

void Protocol::exchangeOffers(int64_t offered, std::span<const Rows> held,
                              const std::string &refusal) {
  MessageWriter writer;
  writer.add(getProtocolVersion(transport));
  writer.add(numGroups).add(offered).add(party.senders);
  writer.add(int64_t(identity)).add(refusal);
  for (auto [first, count] : held)
    writer.add(first).add(count);
  Bytes message = writer.finish();
  const std::vector<Manifest::Tensor> &tensors = manifest.getTensors();
  rows.resize(tensors.size() * party.senders);
  exchange(Audience::Everyone, message,
           std::bind_front(&Protocol::takeOffer, this));
  attempt([&] {
    for (size_t i = 0; i < tensors.size(); ++i)
      assignRows(tensors[i],
                 std::span(rows).subspan(i * party.senders, party.senders));
  });
}

std::vector<std::string>
Protocol::exchangeVerdicts(std::span<const Losses> own) {
  const std::vector<Manifest::Tensor> &tensors = manifest.getTensors();
  // Each sender judges its own rows, and the others hear of it as a fault.
  attempt([&] {
    std::vector<std::string> ofOwnRows;
    for (size_t i = 0; i < own.size(); ++i)
      reportLosses(tensors[i].name, tensors[i].encoding, own[i],
                   tensors[i].failOnOverflow, ofOwnRows);
  });
  MessageWriter writer;
  writer.add(fault);
  for (const Losses &losses : own)
    writer.add(losses.clipped).add(losses.zeroed);
  Bytes message = writer.finish();

  std::vector<Losses> total(tensors.size());
  exchange(Audience::Everyone, message, [&](int64_t sender, ByteSpan bytes) {
    std::string name = party.getName(sender);
    MessageReader reader(bytes, "the closing message from " + name);
    if (std::string reason = reader.readText(); !reason.empty())
      throw Error(concat(name, " gave up: ", reason));
    for (Losses &losses : total)
      losses += {reader.readNumber(), reader.readNumber()};
  });
  std::vector<std::string> warnings;
  for (size_t i = 0; i < tensors.size(); ++i)
    reportLosses(tensors[i].name, tensors[i].encoding, total[i],
                 /*failOnOverflow=*/false, warnings);
  return warnings;
}

void Protocol::exchangeReplies() {
  if (!transport.hasWayBack())
    return;
  Bytes message = MessageWriter().add(fault).finish();
  std::string first;
  int64_t refusals = 0;
  exchange(Audience::Replies, message, [&](int64_t receiver, ByteSpan bytes) {
    std::string name = party.getName(receiver);
    std::string reason =
        MessageReader(bytes, "the reply from " + name).readText();
    if (!reason.empty() && ++refusals == 1)
      first = concat(name, " refused it: ", reason);
  });
  if (refusals)
    fault = concat(first, "; ", party.receivers - refusals, " of ",
                   party.receivers, " receivers switched to it");
}

Piece Protocol::getPiece(size_t tensor, int64_t sender) const {
  return {manifest.getTensors()[tensor].encoding,
          rows[tensor * party.senders + sender]};
}

uint64_t Protocol::getSeed(size_t tensor, int64_t sender) const {
  int64_t place[] = {version, int64_t(tensor), sender};
  return getChecksum(std::as_bytes(std::span(place)), identity);
}

} // namespace diecast::transfer
