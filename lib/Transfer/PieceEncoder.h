// Casts one sender's rows of a tensor to the manifest's format.

#ifndef DIECAST_LIB_TRANSFER_PIECEENCODER_H
#define DIECAST_LIB_TRANSFER_PIECEENCODER_H

#include "diecast/Numerics/RowEncoder.h"
#include "diecast/Numerics/Tensor.h"
#include "diecast/Support/ThreadPool.h"
#include "diecast/Transfer/Piece.h"

#include <map>

namespace diecast::transfer {

/// The elements that are worth a thread of their own.
constexpr int64_t threadGrain = 4 * RowEncoder::usualChunk;

/// Gives a RowEncoder the sender's rows, its threads, and the maxima of the
/// bands that it shares with other senders.
class PieceEncoder {
public:
  /// `source` has the piece's rows, and may be null if there are none.
  PieceEncoder(const Encoding &encoding, Piece piece, const TensorView *source,
               const ThreadPool &pool)
      : piece(std::move(piece)), encoding(encoding), source(source),
        pool(pool) {}

  /// The amax of each scale of a shared band, over this sender's rows.
  std::vector<float> measure(int64_t band) const;

  /// Takes in any sender's maxima of a shared band. Every sender's, this one's
  /// too, must be in before `encode`.
  void merge(int64_t band, std::span<const float> maxima);

  /// Writes the piece as a message has it, but for its checksum.
  Losses encode(std::byte *destination) const;

  const Piece piece;

private:
  class Bands;

  const Encoding &encoding;
  const TensorView *source;
  const ThreadPool &pool;
  std::map<int64_t, std::vector<float>> sharedMaxima;
};

} // namespace diecast::transfer

#endif // DIECAST_LIB_TRANSFER_PIECEENCODER_H
