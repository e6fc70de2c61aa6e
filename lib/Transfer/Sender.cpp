// Casts a sender's shards, and sends them group by group.

#include "diecast/Transfer/Transfer.h"

#include "PieceEncoder.h"
#include "Protocol.h"
#include "diecast/Support/Text.h"

#include <cstring>

namespace diecast::transfer {

static void checkSource(const TensorView &source, Format format) {
  bool isFloat = format.isScaled() || ElementType{format.element}.isFloat();
  if (isFloat ? !source.element.isFloat()
              : source.element.type != format.element)
    throw Error(concat("expected '", source.name, "' to be ",
                       isFloat ? "of floats" : format.getName(), ", found ",
                       source.element.getName()));
}

/// Only one of a tied pair is sent.
static void checkTied(const TensorView &one, const TensorView &other) {
  if (one.element.type != other.element.type || one.shape != other.shape ||
      (one.data != other.data && one.getByteSize() > 0 &&
       std::memcmp(one.data, other.data, one.getByteSize()) != 0))
    throw Error(
        concat("'", one.name, "' and '", other.name,
               "' are one tensor in the manifest, but differ; tie them, "
               "or make the manifest from the untied model"));
}

namespace {

/// One version, from the round after the offers.
class Sending {
public:
  Sending(const Manifest &manifest, Protocol &protocol, int64_t rank,
          std::span<const TensorView *const> sources, const ThreadPool &pool)
      : manifest(manifest), protocol(protocol), rank(rank) {
    for (size_t i = 0; isWell() && i < sources.size(); ++i)
      encoders.emplace_back(manifest.getTensors()[i].encoding,
                            protocol.getPiece(i, rank), sources[i], pool);
  }

  /// Returns the warnings about what all senders lost.
  std::vector<std::string> run() {
    shareMaxima();
    std::vector<Losses> losses(encoders.size());
    Bytes message;
    for (int64_t group = 0; group < protocol.getNumGroups(); ++group) {
      message.clear();
      if (isWell())
        encodeGroup(manifest.getGroups()[group], message, losses);
      protocol.exchange(Audience::Receivers, message, nullptr);
    }
    return protocol.exchangeVerdicts(losses);
  }

private:
  bool isWell() const { return protocol.getFault().empty(); }

  void shareMaxima() {
    MessageWriter writer;
    for (const PieceEncoder &encoder : encoders)
      for (int64_t band : encoder.piece.sharedBands) {
        std::vector<float> maxima = encoder.measure(band);
        writer.add(std::as_bytes(std::span(maxima)));
      }
    Bytes message = writer.finish();
    protocol.exchange(Audience::Senders, message,
                      std::bind_front(&Sending::takeMaxima, this));
  }

  void takeMaxima(int64_t sender, ByteSpan message) {
    MessageReader reader(message,
                         concat("the scales' message from sender ", sender));
    for (size_t i = 0; i < encoders.size(); ++i) {
      Piece piece = protocol.getPiece(i, sender);
      for (int64_t band : piece.sharedBands) {
        std::vector<float> maxima(piece.scalesPerBand);
        ByteSpan block = reader.readBlock();
        reader.require(block.size() == std::span(maxima).size_bytes());
        std::memcpy(maxima.data(), block.data(), block.size());
        encoders[i].merge(band, maxima);
      }
    }
  }

  void encodeGroup(const Manifest::Group &group, Bytes &message,
                   std::vector<Losses> &losses) const {
    size_t end = group.firstTensor + group.numTensors, total = 0;
    for (size_t i = group.firstTensor; i < end; ++i)
      total += encoders[i].piece.getMessageBytes();
    message.resize(total);
    for (size_t i = group.firstTensor, at = 0; i < end; ++i)
      if (size_t size = encoders[i].piece.getMessageBytes()) {
        losses[i] = encoders[i].encode(&message[at]);
        seal({&message[at], size}, protocol.getSeed(i, rank));
        at += size;
      }
  }

  const Manifest &manifest;
  Protocol &protocol;
  int64_t rank;
  std::vector<PieceEncoder> encoders;
};

} // namespace

std::vector<std::string> Sender::send(int64_t version,
                                      std::span<const Shard> shards) {
  if (version < 0)
    throw Error(concat("expected a version from 0, found ", version));
  const std::vector<Manifest::Tensor> &tensors = manifest.getTensors();
  std::vector<const TensorView *> sources(tensors.size());
  std::vector<Rows> held(tensors.size());
  // The others would wait in vain for a sender that threw here.
  std::string refusal;
  try {
    for (const Shard &shard : shards) {
      size_t i = manifest.find(shard.view.name);
      Rows rows = getRows(shard, tensors[i]);
      checkSource(shard.view, tensors[i].encoding.format);
      if (sources[i])
        checkTied(*sources[i], shard.view);
      if (!sources[i] || shard.view.name == tensors[i].name) {
        sources[i] = &shard.view;
        held[i] = rows;
      }
    }
  } catch (const Error &error) {
    refusal = error.what();
  }

  Protocol protocol(manifest, identity, *transport);
  std::vector<std::string> warnings;
  std::string fault;
  try {
    useTransport([&] {
      try {
        transport->begin(version);
        protocol.exchangeOffers(version, held, refusal);
        warnings =
            Sending(manifest, protocol, transport->party.rank, sources, pool)
                .run();
        protocol.exchangeReplies();
        transport->end(protocol.getFault());
      } catch (const Error &error) {
        transport->end(error.what());
        throw;
      }
    });
    fault = protocol.getFault();
  } catch (const Error &error) {
    fault = error.what();
  }
  if (!fault.empty())
    throw Error(concat("cannot send version ", version, ": ", fault));
  return warnings;
}

} // namespace diecast::transfer
