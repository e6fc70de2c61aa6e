// Finds maxima, makes scales, encodes and counts losses, a chunk at a time.

#include "diecast/Numerics/RowEncoder.h"

#include "Maxima.h"

#include <memory>
#include <utility>

namespace diecast {

/// Has room for a chunk in fp32, or in any format. Its pages cost nothing
/// unless they are written.
static auto allocateChunk(const RowEncoder::Source &source, int64_t count) {
  return std::make_unique_for_overwrite<float[]>(
      std::min(count, source.chunkElements));
}

RowEncoder::RowEncoder(std::vector<Encoding> encodings) {
  for (Encoding &encoding : encodings)
    stages.push_back({std::move(encoding), {}});
}

/// Calls `function` with the position and the values of each chunk, as they
/// reach `stage`. Returns what they lost on the way.
template <typename Function>
StageLosses RowEncoder::forEachChunk(size_t stage, const Source &source,
                                     int64_t first, int64_t count,
                                     Function function) const {
  auto buffer = allocateChunk(source, count);
  auto codes = allocateChunk(source, stage > 0 ? count : 0);
  StageLosses lost;
  for (int64_t at = first, end = first + count; at < end;
       at += source.chunkElements) {
    std::span values(buffer.get(), std::min(end - at, source.chunkElements));
    lost[0] += source.read(at, values, stages.front().encoding.format);
    for (size_t earlier = 0; earlier < stage; ++earlier) {
      const auto &[encoding, scales] = stages[earlier];
      lost[earlier] +=
          diecast::encode(encoding, at, values, scales.data(), codes.get());
      diecast::decode(encoding, at, codes.get(), scales.data(), values);
    }
    function(at, values);
  }
  return lost;
}

void RowEncoder::measure(size_t stage, const Source &source, int64_t first,
                         int64_t count) {
  const Encoding &encoding = stages[stage].encoding;
  if (!encoding.format.isScaled())
    return;
  Maxima own;
  forEachChunk(stage, source, first, count,
               [&](int64_t at, std::span<const float> values) {
                 own.add(encoding, at, values);
               });
  std::scoped_lock lock(mutex);
  own.mergeInto(getMaxima(stage));
}

std::span<float> RowEncoder::getMaxima(size_t stage) {
  auto &[encoding, maxima] = stages[stage];
  maxima.resize(encoding.getNumScales());
  return maxima;
}

void RowEncoder::makeScales(size_t stage) {
  if (Format format = stages[stage].encoding.format; format.isScaled())
    computeScales(format, getMaxima(stage));
}

void RowEncoder::findScales(const Source &source) {
  for (size_t stage = 0; stage < stages.size(); ++stage) {
    measure(stage, source, 0, stages[stage].encoding.getNumElements());
    makeScales(stage);
  }
}

void RowEncoder::encode(const Source &source, int64_t first, int64_t count,
                        std::byte *codes,
                        const std::function<void(const Chunk &)> &visit) {
  size_t last = stages.size() - 1;
  const auto &[encoding, scales] = stages[last];
  PlaneLayout plane = encoding.getCodes();
  auto unkept = allocateChunk(source, codes ? 0 : count);
  Losses lostAtLast;
  StageLosses lost = forEachChunk(
      last, source, first, count,
      [&](int64_t at, std::span<const float> values) {
        std::byte *out =
            codes ? codes + (plane.getOffset(at) - plane.getOffset(first))
                  : reinterpret_cast<std::byte *>(unkept.get());
        lostAtLast += diecast::encode(encoding, at, values, scales.data(), out);
        if (visit)
          visit({at, values, out});
      });
  lost[last] += lostAtLast;
  std::scoped_lock lock(mutex);
  for (size_t stage = 0; stage <= last; ++stage)
    losses[stage] += lost[stage];
}

void RowEncoder::decode(const Chunk &chunk, std::span<float> values) const {
  const auto &[encoding, scales] = stages.back();
  diecast::decode(encoding, chunk.first, chunk.codes, scales.data(), values);
}

void RowEncoder::storePlane(size_t plane, Stretch entries,
                            std::byte *destination) const {
  const auto &[encoding, scales] = stages.back();
  // makeScales has refused any format with a plane other than one of scales.
  storeScales(encoding.format.getPlane(plane).type,
              std::span(scales).subspan(entries.first, entries.count),
              destination);
}

StageLosses RowEncoder::takeLosses() {
  std::scoped_lock lock(mutex);
  return std::exchange(losses, {});
}

} // namespace diecast
