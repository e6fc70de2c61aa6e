// Checks a version beside the current one, switches to it, and decodes it.

#include "diecast/Transfer/Transfer.h"

#include "PieceEncoder.h"
#include "Protocol.h"
#include "diecast/Support/Text.h"

namespace diecast::transfer {

bool Receiver::poll(double seconds) {
  bool isThere = false;
  useTransport([&] { isThere = transport->awaitTransfer(seconds); });
  return isThere;
}

void Receiver::takeGroup(const Protocol &protocol, const Manifest::Group &group,
                         int64_t sender, ByteSpan message) {
  std::vector<Piece> pieces;
  int64_t total = 0;
  for (size_t i = 0; i < group.numTensors; ++i)
    total +=
        pieces.emplace_back(protocol.getPiece(group.firstTensor + i, sender))
            .getMessageBytes();
  if (std::ssize(message) != total)
    throw Error(
        concat("expected ", total, " bytes of group '", group.name,
               "' from sender ", sender, ", found ", message.size(),
               message.empty() ? ", as after a fault of that sender's" : ""));
  size_t index = group.firstTensor;
  for (const Piece &piece : pieces) {
    const Manifest::Tensor &tensor = manifest.getTensors()[index];
    uint64_t seed = protocol.getSeed(index++, sender);
    if (piece.rows.count == 0)
      continue;
    if (!isIntact(message.first(piece.getMessageBytes()), seed))
      throw Error(concat("'", tensor.name, "' from sender ", sender,
                         " does not match its checksum"));
    for (size_t plane = 0; plane < piece.planes.size(); ++plane)
      std::copy_n(&message[piece.getPosition(plane)], piece.planes[plane].bytes,
                  next.get() + tensor.offsets[plane] +
                      piece.planes[plane].offset);
    message = message.subspan(piece.getMessageBytes());
  }
}

void Receiver::run(Protocol &protocol) {
  Bytes none;
  transport->begin(0);
  protocol.exchangeOffers();
  protocol.exchange(Audience::Senders, none, nullptr);
  for (int64_t group = 0; group < protocol.getNumGroups(); ++group)
    protocol.exchange(
        Audience::Receivers, none, [&](int64_t sender, ByteSpan message) {
          takeGroup(protocol, manifest.getGroups()[group], sender, message);
        });
  protocol.exchangeVerdicts();
}

int64_t Receiver::receive(double seconds) {
  Protocol protocol(manifest, identity, *transport);
  std::string fault;
  bool hasSwitched = false;
  try {
    useTransport([&] {
      if (!transport->awaitTransfer(seconds)) {
        fault = "timed out: " + transport->explainSilence();
        return;
      }
      if (next.getSize() < manifest.getByteSize())
        next = Memory(manifest.getByteSize(), "a version of the weights");
      run(protocol);
      if (protocol.getFault().empty()) {
        std::scoped_lock lock(mutex);
        std::swap(current, next);
        version = protocol.getVersion();
        hasSwitched = true;
      }
      protocol.exchangeReplies();
    });
  } catch (const Error &error) {
    fault = error.what();
  }
  // If only the reply failed, the next call says that the transport is broken.
  if (hasSwitched)
    return protocol.getVersion();
  // What goes wrong after a fault most likely follows from it.
  if (!protocol.getFault().empty())
    fault = protocol.getFault();
  std::optional<int64_t> kept = getVersion();
  throw Error(concat(
      "cannot receive ",
      protocol.getVersion() < 0 ? "a new version"
                                : concat("version ", protocol.getVersion()),
      ": ", fault, kept ? concat("; keeping version ", *kept) : ""));
}

std::optional<int64_t> Receiver::getVersion() const {
  std::scoped_lock lock(mutex);
  return version;
}

int64_t Receiver::requireVersion() const {
  if (!version)
    throw Error("no version has been received yet; receive one first");
  return *version;
}

static void checkDestination(const TensorView &destination, Format format) {
  ElementType sent{format.element}, wanted = destination.element;
  auto refuse = [&](std::string_view remedy) {
    throw Error(concat("'", destination.name, "' was sent as ",
                       format.getName(), ", and cannot be filled in as ",
                       wanted.getName(), "; ", remedy));
  };
  if (format.isScaled()) {
    if (!isPlainFloat(wanted.type))
      refuse("use fp32, bf16 or fp16, or read its codes and scales");
  } else if (!sent.isFloat()) {
    if (wanted.type != sent.type)
      refuse("give it the dtype that it has in the model");
  } else if (!sent.widensTo(wanted.type)) {
    refuse("that would change its values, so give it a dtype that holds them, "
           "or set its 'wire' in the policy");
  }
}

void Receiver::decode(const Manifest::Tensor &tensor, Rows rows,
                      const TensorView &destination) const {
  const Encoding &encoding = tensor.encoding;
  DType from = encoding.format.element, to = destination.element.type;
  int64_t first = std::max<int64_t>(rows.first, 0) * encoding.getNumColumns();
  int64_t count = rows.count * encoding.getNumColumns();
  constexpr int64_t chunkElements = RowEncoder::usualChunk;
  PlaneLayout plane = encoding.getCodes();
  const std::byte *scales = encoding.format.isScaled()
                                ? current.get() + tensor.offsets[scalePlane]
                                : nullptr;
  int64_t parts = pool.countParts(count, threadGrain);
  pool.run(parts, [&](int64_t part) {
    Share share(count, part, parts);
    std::vector<float> buffer(std::min(count, chunkElements));
    for (int64_t at = share.begin; at < share.end; at += chunkElements) {
      auto values =
          std::span(buffer).first(std::min(share.end - at, chunkElements));
      const std::byte *codes = current.get() + tensor.offsets[codesPlane] +
                               plane.getOffset(first + at);
      std::byte *target =
          static_cast<std::byte *>(const_cast<void *>(destination.data)) +
          countBytes(to, at);
      if (from == to || to == DType::F64) {
        widen({from}, codes, to, target, std::ssize(values));
        continue;
      }
      decodeStored(encoding, first + at, codes, scales, values);
      storeFloats(values, to, target);
    }
  });
}

int64_t Receiver::fill(std::span<const Shard> shards) const {
  std::scoped_lock lock(mutex);
  int64_t number = requireVersion();
  if (shards.empty())
    throw Error("expected tensors to fill, found none; pass those of the "
                "manifest that the engine computes with");
  std::vector<Rows> rows;
  for (const Shard &shard : shards) {
    const Manifest::Tensor &tensor = getTensor(shard.view.name);
    Rows held = rows.emplace_back(getRows(shard, tensor));
    if (shard.firstRow == Rows::following &&
        held.count != tensor.encoding.getNumRows())
      throw Error(concat("expected '", shard.view.name, "' to be ",
                         printShape(tensor.encoding.shape), ", found ",
                         printShape(shard.view.shape)));
    checkDestination(shard.view, tensor.encoding.format);
  }
  for (size_t i = 0; i < shards.size(); ++i)
    decode(getTensor(shards[i].view.name), rows[i], shards[i].view);
  return number;
}

int64_t Receiver::read(const std::string &name,
                       const std::vector<void *> &planes) const {
  std::scoped_lock lock(mutex);
  int64_t number = requireVersion();
  const Manifest::Tensor &tensor = getTensor(name);
  for (size_t plane = 0; plane < tensor.offsets.size(); ++plane)
    std::copy_n(current.get() + tensor.offsets[plane],
                tensor.encoding.getPlane(plane).getByteSize(),
                static_cast<std::byte *>(planes.at(plane)));
  return number;
}

} // namespace diecast::transfer
