// Casts one sender's rows of a tensor to the manifest's format.

#include "PieceEncoder.h"

#include "diecast/Numerics/Losses.h"
#include "diecast/Numerics/Maxima.h"

#include <functional>

namespace diecast::transfer {

template <typename Function>
Losses PieceEncoder::forEachChunk(int64_t begin, int64_t end,
                                  Function function) const {
  DType type = source->element.type;
  const auto *data = static_cast<const std::byte *>(source->data);
  int64_t origin = piece.rows.first * encoding.getNumColumns();
  std::vector<float> buffer(std::min(end - begin, chunkElements));
  Losses losses;
  for (int64_t at = begin; at < end; at += chunkElements) {
    auto values = std::span(buffer).first(std::min(end - at, chunkElements));
    losses += loadForEncoding(type, data + (at - origin) * getByteWidth(type),
                              encoding.format, values);
    function(at, values);
  }
  return losses;
}

std::vector<float> PieceEncoder::measure(int64_t firstBand,
                                         int64_t endBand) const {
  int64_t columns = encoding.getNumColumns(), band = piece.bandRows * columns;
  int64_t begin = std::max(firstBand * band, piece.rows.first * columns);
  int64_t end =
      std::min(endBand * band, (piece.rows.first + piece.rows.count) * columns);
  std::vector<float> maxima((endBand - firstBand) * piece.scalesPerBand);
  if (begin >= end)
    return maxima;

  std::vector<Maxima> parts(pool.countParts(end - begin, 4 * chunkElements));
  pool.run(std::ssize(parts), [&](int64_t index) {
    Share share(end - begin, index, std::ssize(parts));
    forEachChunk(begin + share.begin, begin + share.end,
                 [&](int64_t at, std::span<const float> values) {
                   parts[index].add(encoding, at, values);
                 });
  });
  for (const Maxima &part : parts)
    part.mergeInto(maxima, firstBand * piece.scalesPerBand);
  return maxima;
}

void PieceEncoder::merge(int64_t band, std::span<const float> maxima) {
  if (!std::ranges::count(piece.sharedBands, band))
    return;
  auto &known = sharedMaxima.try_emplace(band, maxima.size()).first->second;
  std::ranges::transform(maxima, known, known.begin(), std::ranges::max);
}

/// Those of every band that the piece has rows of.
std::vector<float> PieceEncoder::findScales() const {
  int64_t begin = piece.firstBand + sharedMaxima.count(piece.firstBand);
  int64_t end = piece.endBand - sharedMaxima.count(piece.endBand - 1);
  std::vector<float> scales((piece.endBand - piece.firstBand) *
                            piece.scalesPerBand);
  auto set = [&](int64_t band, const std::vector<float> &maxima) {
    std::ranges::transform(
        maxima, &scales[(band - piece.firstBand) * piece.scalesPerBand],
        std::bind_front(computeScale, encoding.format));
  };
  if (begin < end)
    set(begin, measure(begin, end));
  for (const auto &[band, maxima] : sharedMaxima)
    set(band, maxima);
  return scales;
}

Losses PieceEncoder::encode(std::byte *destination) const {
  if (piece.data.bytes == 0)
    return {};
  Format format = encoding.format;
  int64_t columns = encoding.getNumColumns(),
          count = piece.rows.count * columns;
  if (format == Format{source->element.type} ||
      !(isPlainFloat(format.element) || isFp8(format.element))) {
    widen(source->element, source->data, format.element, destination, count);
    return {};
  }

  std::vector<float> scales = findScales();
  storeScales(
      format,
      std::span(scales).last(piece.scales.bytes / format.getScaleBytes()),
      destination + piece.getScalesPosition());
  int64_t begin = piece.rows.first * columns;
  int64_t origin = piece.firstBand * piece.bandRows * columns;
  std::vector<Losses> parts(pool.countParts(count, 4 * chunkElements));
  pool.run(std::ssize(parts), [&](int64_t index) {
    Share share(count, index, std::ssize(parts));
    Losses encoded;
    parts[index] = forEachChunk(
        begin + share.begin, begin + share.end,
        [&](int64_t at, std::span<const float> values) {
          encoded += diecast::encode(
              encoding, at - origin, values, scales.data(),
              destination + (at - begin) * getByteWidth(format.element));
        });
    parts[index] += encoded;
  });
  Losses losses;
  for (const Losses &part : parts)
    losses += part;
  return losses;
}

} // namespace diecast::transfer
