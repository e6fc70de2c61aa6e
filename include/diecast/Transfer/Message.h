// Packs numbers and text into messages that carry their own checksum.

#ifndef DIECAST_TRANSFER_MESSAGE_H
#define DIECAST_TRANSFER_MESSAGE_H

#include <cstdint>
#include <span>
#include <string>
#include <vector>

namespace diecast::transfer {

using Bytes = std::vector<std::byte>;
using ByteSpan = std::span<const std::byte>;

inline ByteSpan toBytes(std::string_view text) {
  return std::as_bytes(std::span(text));
}

inline std::string_view toText(ByteSpan bytes) {
  return {reinterpret_cast<const char *>(bytes.data()), bytes.size()};
}

/// XXH3, of 64 bits.
uint64_t getChecksum(ByteSpan bytes, uint64_t seed = 0);

/// Writes the checksum of the rest of `block` to its last `checksumBytes`.
constexpr int64_t checksumBytes = 8;
void seal(std::span<std::byte> block, uint64_t seed = 0);
bool isIntact(ByteSpan block, uint64_t seed = 0);

class MessageWriter {
public:
  MessageWriter &add(int64_t number);
  MessageWriter &add(ByteSpan block);
  MessageWriter &add(std::string_view text) { return add(toBytes(text)); }
  /// Seals it.
  Bytes finish();

private:
  Bytes bytes;
};

/// Reads what a writer added, in the same order. Members throw an Error that
/// says that `what` is damaged.
class MessageReader {
public:
  MessageReader(ByteSpan message, std::string what);

  int64_t readNumber();
  ByteSpan readBlock() { return take(readNumber()); }
  std::string readText() { return std::string(toText(readBlock())); }
  void require(bool condition) const;

private:
  ByteSpan take(uint64_t count);

  ByteSpan rest;
  std::string what;
};

} // namespace diecast::transfer

#endif // DIECAST_TRANSFER_MESSAGE_H
