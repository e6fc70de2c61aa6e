// Which rows of a tensor each sender sends, and the bytes that they make.

#ifndef DIECAST_TRANSFER_PIECE_H
#define DIECAST_TRANSFER_PIECE_H

#include "diecast/Artifact/Manifest.h"

namespace diecast::transfer {

struct Rows {
  /// As `first`: these rows follow those of the senders before this one.
  static constexpr int64_t following = -1;

  int64_t first = following;
  int64_t count = 0;

  bool operator==(const Rows &) const = default;
};

/// Turns the rows that each sender holds into those that it sends. Rows that
/// several hold go to the first of them. Throws Error unless that gives every
/// row once.
void assignRows(const Manifest::Tensor &tensor, std::span<Rows> bySender);

/// One sender's rows of a tensor. A band is the rows that share scales, such as
/// 128 of them in `:block`. Its scales go with its first row.
///
/// In a message, a piece has its part of each plane and then a checksum, each
/// aligned to 8 bytes. One without rows takes no room.
struct Piece {
  Piece(const Encoding &encoding, Rows rows);

  /// Where its part of a plane starts in a message.
  int64_t getPosition(size_t plane) const;
  int64_t getMessageBytes() const;

  Rows rows;
  /// What it has of each plane of the whole tensor. Empty without rows.
  std::vector<Stretch> planes;

  int64_t bandRows = 1;
  int64_t scalesPerBand = 0;
  /// The bands that it has rows of; none if the format is unscaled.
  int64_t firstBand = 0;
  int64_t endBand = 0;
  /// The first and last of those, if other senders have rows of them too.
  std::vector<int64_t> sharedBands;
};

} // namespace diecast::transfer

#endif // DIECAST_TRANSFER_PIECE_H
