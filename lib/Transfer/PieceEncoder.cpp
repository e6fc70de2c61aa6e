// Casts one sender's rows of a tensor to the manifest's format.

#include "PieceEncoder.h"

#include "diecast/Numerics/Losses.h"

namespace diecast::transfer {

/// Consecutive rows from the start of a band, as a tensor of their own. The
/// sender may lack some at either end.
class PieceEncoder::Bands {
public:
  Bands(const PieceEncoder &owner, int64_t firstRow, int64_t endRow)
      : owner(owner), firstRow(firstRow),
        encoding(owner.encoding.withRows(
            std::min(endRow, owner.encoding.getNumRows()) - firstRow)),
        encoder({encoding}), firstHeld((owner.piece.rows.first - firstRow) *
                                       encoding.getNumColumns()) {
    source.read = [this](int64_t first, std::span<float> values,
                         Format format) {
      const TensorView &rows = *this->owner.source;
      return loadForEncoding(
          rows.element.type,
          static_cast<const std::byte *>(rows.data) +
              countBytes(rows.element.type, first - firstHeld),
          format, values);
    };
  }

  /// Raises the maxima by the sender's rows of these bands of the tensor.
  void measure(int64_t firstBand, int64_t endBand) {
    int64_t bandRows = owner.piece.bandRows;
    forEachShare(firstBand * bandRows, endBand * bandRows,
                 [&](int64_t first, int64_t count) {
                   encoder.measure(0, source, first, count);
                 });
  }

  /// Those of one band of the tensor.
  std::span<float> getMaxima(int64_t band) {
    const Piece &piece = owner.piece;
    return encoder.getMaxima(0).subspan((band - firstRow / piece.bandRows) *
                                            piece.scalesPerBand,
                                        piece.scalesPerBand);
  }

  /// Writes each plane of the piece, all of whose rows are among these.
  Losses encode(std::byte *destination) {
    const Piece &piece = owner.piece;
    encoder.makeScales(0);
    PlaneLayout codes = encoding.getCodes();
    forEachShare(piece.rows.first, piece.rows.first + piece.rows.count,
                 [&](int64_t first, int64_t count) {
                   encoder.encode(source, first, count,
                                  destination + (codes.getOffset(first) -
                                                 codes.getOffset(firstHeld)));
                 });
    for (size_t plane = scalePlane; plane < piece.planes.size(); ++plane)
      encoder.storePlane(plane,
                         encoding.getPlane(plane).getForRows(
                             piece.rows.first - firstRow, piece.rows.count),
                         destination + piece.getPosition(plane));
    return encoder.takeLosses()[0];
  }

private:
  /// Shares out the elements that the sender has of the tensor's rows from
  /// `begin` to `end`.
  template <typename Work>
  void forEachShare(int64_t begin, int64_t end, Work work) const {
    Rows held = owner.piece.rows;
    begin = std::max(begin, held.first);
    end = std::min(end, held.first + held.count);
    if (begin >= end)
      return;
    int64_t first = (begin - firstRow) * encoding.getNumColumns();
    int64_t count = (end - begin) * encoding.getNumColumns();
    int64_t parts = owner.pool.countParts(count, threadGrain);
    owner.pool.run(parts, [&](int64_t part) {
      Share share(count, part, parts);
      work(first + share.begin, share.end - share.begin);
    });
  }

  const PieceEncoder &owner;
  int64_t firstRow;
  Encoding encoding;
  RowEncoder encoder;
  /// Where the sender's first element is among these, or would be.
  int64_t firstHeld;
  RowEncoder::Source source;
};

std::vector<float> PieceEncoder::measure(int64_t band) const {
  Bands one(*this, band * piece.bandRows, (band + 1) * piece.bandRows);
  one.measure(band, band + 1);
  std::span<float> maxima = one.getMaxima(band);
  return {maxima.begin(), maxima.end()};
}

void PieceEncoder::merge(int64_t band, std::span<const float> maxima) {
  if (!std::ranges::count(piece.sharedBands, band))
    return;
  auto &known = sharedMaxima.try_emplace(band, maxima.size()).first->second;
  std::ranges::transform(maxima, known, known.begin(), std::ranges::max);
}

Losses PieceEncoder::encode(std::byte *destination) const {
  auto [first, count] = piece.rows;
  int64_t elements = count * encoding.getNumColumns();
  if (elements == 0)
    return {};
  Format format = encoding.format;
  if (format == Format(source->element.type) || format.isExact()) {
    widen(source->element, source->data, format.element, destination, elements);
    return {};
  }

  Bands all(*this, first - first % piece.bandRows, first + count);
  all.measure(piece.firstBand + sharedMaxima.count(piece.firstBand),
              piece.endBand - sharedMaxima.count(piece.endBand - 1));
  for (const auto &[band, maxima] : sharedMaxima)
    std::ranges::copy(maxima, all.getMaxima(band).begin());
  return all.encode(destination);
}

} // namespace diecast::transfer
