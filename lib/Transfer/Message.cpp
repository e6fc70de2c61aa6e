// Packs numbers and text into messages that carry their own checksum.

#include "diecast/Transfer/Message.h"

#include "diecast/Support/Error.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <bit>
#include <cstring>

namespace diecast::transfer {

static_assert(std::endian::native == std::endian::little);

uint64_t getChecksum(ByteSpan bytes, uint64_t seed) {
  return XXH3_64bits_withSeed(bytes.data(), bytes.size(), seed);
}

void seal(std::span<std::byte> block, uint64_t seed) {
  size_t size = block.size() - checksumBytes;
  uint64_t checksum = getChecksum(block.first(size), seed);
  std::memcpy(&block[size], &checksum, checksumBytes);
}

bool isIntact(ByteSpan block, uint64_t seed) {
  if (block.size() < checksumBytes)
    return false;
  size_t size = block.size() - checksumBytes;
  uint64_t checksum = getChecksum(block.first(size), seed);
  return std::memcmp(&block[size], &checksum, checksumBytes) == 0;
}

MessageWriter &MessageWriter::add(int64_t number) {
  ByteSpan block = std::as_bytes(std::span(&number, 1));
  bytes.insert(bytes.end(), block.begin(), block.end());
  return *this;
}

MessageWriter &MessageWriter::add(ByteSpan block) {
  add(std::ssize(block));
  bytes.insert(bytes.end(), block.begin(), block.end());
  return *this;
}

Bytes MessageWriter::finish() {
  bytes.resize(bytes.size() + checksumBytes);
  seal(bytes);
  return std::move(bytes);
}

MessageReader::MessageReader(ByteSpan message, std::string what)
    : what(std::move(what)) {
  if (!isIntact(message))
    throw Error(this->what + " does not match its checksum");
  rest = message.first(message.size() - checksumBytes);
}

void MessageReader::require(bool condition) const {
  if (!condition)
    throw Error(what + " is malformed; run one release of Diecast everywhere");
}

ByteSpan MessageReader::take(uint64_t count) {
  require(count <= rest.size());
  ByteSpan block = rest.first(count);
  rest = rest.subspan(count);
  return block;
}

int64_t MessageReader::readNumber() {
  int64_t number = 0;
  std::memcpy(&number, take(sizeof number).data(), sizeof number);
  return number;
}

} // namespace diecast::transfer
