// Casts one sender's rows of a tensor to the manifest's format.

#ifndef DIECAST_LIB_TRANSFER_PIECEENCODER_H
#define DIECAST_LIB_TRANSFER_PIECEENCODER_H

#include "diecast/Numerics/Codec.h"
#include "diecast/Numerics/Tensor.h"
#include "diecast/Support/ThreadPool.h"
#include "diecast/Transfer/Piece.h"

#include <map>

namespace diecast::transfer {

/// Small enough to stay in a core's own cache while it is in fp32.
constexpr int64_t chunkElements = 1 << 14;

class PieceEncoder {
public:
  /// `source` has the piece's rows, and may be null if there are none.
  PieceEncoder(const Encoding &encoding, Piece piece, const TensorView *source,
               const ThreadPool &pool)
      : piece(std::move(piece)), encoding(encoding), source(source),
        pool(pool) {}

  /// The amax of each scale of these bands, over this sender's rows.
  std::vector<float> measure(int64_t firstBand, int64_t endBand) const;

  /// Takes in any sender's maxima of a shared band. Every sender's, this one's
  /// too, must be in before `encode`.
  void merge(int64_t band, std::span<const float> maxima);

  /// Writes the piece as a message has it, but for its checksum.
  Losses encode(std::byte *destination) const;

  const Piece piece;

private:
  /// Elements are counted from the start of the tensor.
  template <typename Function>
  Losses forEachChunk(int64_t begin, int64_t end, Function function) const;
  std::vector<float> findScales() const;

  const Encoding &encoding;
  const TensorView *source;
  const ThreadPool &pool;
  std::map<int64_t, std::vector<float>> sharedMaxima;
};

} // namespace diecast::transfer

#endif // DIECAST_LIB_TRANSFER_PIECEENCODER_H
