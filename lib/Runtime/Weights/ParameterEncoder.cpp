// Streams one parameter from its source into this process's shards.

#include "Weights/ParameterEncoder.h"

#include <cstring>

namespace diecast {

std::vector<const Encoding *> listStages(const schedule::Parameter &parameter,
                                         bool isGathered) {
  if (isGathered || parameter.gather == parameter.storage)
    return {&parameter.gather};
  return {&parameter.storage, &parameter.gather};
}

ParameterEncoder::ParameterEncoder(const schedule::Schedule &schedule,
                                   schedule::ParameterId id,
                                   std::unique_ptr<ParameterSource> source,
                                   const Weights &weights,
                                   const Masters *masters, const World &world,
                                   const ThreadPool &pool, bool isGathered)
    : id(id), source(std::move(source)), weights(weights), masters(masters),
      placement(weights.getPlacement(id)), world(world), pool(pool),
      ranks(placement.group ? world.getLocalRanks() : std::vector<int64_t>{0}),
      stages(listStages(schedule.parameters[id], isGathered)),
      passed(this->source->isEncodedAs(*stages.front())) {
  std::vector<Encoding> ahead;
  for (const Encoding *encoding : std::span(stages).subspan(passed))
    ahead.push_back(*encoding);
  if (!ahead.empty())
    encoder = std::make_unique<RowEncoder>(std::move(ahead));
}

bool ParameterEncoder::needsScales(size_t stage) const {
  return stage >= passed && stage < stages.size() &&
         stages[stage]->format.isScaled();
}

bool ParameterEncoder::spansRanks() const {
  if (!isSharded() || world.getSize() == 1)
    return false;
  for (const Encoding *encoding : std::span(stages).subspan(passed))
    for (const PlaneLayout &plane : encoding->getPlanes())
      if (plane.spansRows || placement.slot.rowsPerRank % plane.bandRows != 0)
        return true;
  return false;
}

bool ParameterEncoder::needsOtherProcesses() const {
  return spansRanks() && std::ssize(ranks) != world.getSize();
}

/// Calls `work` on the pool's threads, with a local rank and the position and
/// length of a share of its elements.
template <typename Work> void ParameterEncoder::forEachShare(Work work) const {
  for (int64_t rank : ranks) {
    Weights::Rows rows = weights.getRows(id, rank);
    if (rows.count == 0)
      continue;
    int64_t parts = pool.countParts(rows.count, RowEncoder::usualChunk);
    pool.run(parts, [&](int64_t part) {
      Share share(rows.count, part, parts);
      work(rank, rows.first + share.begin, share.end - share.begin);
    });
  }
}

RowEncoder::Source ParameterEncoder::getSource() const {
  return {std::bind_front(&ParameterSource::read, source.get())};
}

void ParameterEncoder::measure(size_t stage) {
  if (needsScales(stage))
    forEachShare([&](int64_t, int64_t first, int64_t count) {
      encoder->measure(stage - passed, getSource(), first, count);
    });
}

std::span<float> ParameterEncoder::getMaxima(size_t stage) {
  return needsScales(stage) ? encoder->getMaxima(stage - passed)
                            : std::span<float>();
}

void ParameterEncoder::makeScales(size_t stage) {
  if (needsScales(stage))
    encoder->makeScales(stage - passed);
}

/// Writes a share of a rank's slot, and of its master if that is another place.
void ParameterEncoder::writeCodes(int64_t rank, int64_t first,
                                  int64_t count) const {
  PlaneLayout gathered = stages.back()->getCodes();
  PlaneLayout stored = stages.front()->getCodes();
  int64_t origin = weights.getRows(id, rank).first;
  std::byte *slot = weights.getPlane(id, codesPlane, rank);
  std::byte *master = masters ? masters->get(id, rank) : nullptr;
  Stretch entries = gathered.getEntries(first, count);
  std::byte *codes = slot + gathered.getOffset(first - origin);

  if (!encoder)
    source->copyPlane(*stages.back(), codesPlane, entries, codes);
  else
    encoder->encode(
        getSource(), first, count, codes, [&](const RowEncoder::Chunk &chunk) {
          if (master && stages.size() > 1)
            storeFloats(chunk.values, stored.type,
                        master + stored.getOffset(chunk.first - origin));
        });
  if (master && master != slot && stages.size() == 1)
    std::memcpy(master + stored.getOffset(first - origin), codes,
                entries.bytes);
}

StageLosses ParameterEncoder::encode() {
  forEachShare(std::bind_front(&ParameterEncoder::writeCodes, this));
  for (int64_t rank : ranks)
    for (size_t plane = scalePlane; plane < placement.slot.planes.size();
         ++plane) {
      Stretch entries = weights.getStretch(id, plane, rank);
      std::byte *destination = weights.getPlane(id, plane, rank);
      if (encoder)
        encoder->storePlane(plane, entries, destination);
      else
        source->copyPlane(*stages.back(), plane, entries, destination);
    }
  if (!encoder)
    return {};
  StageLosses losses = encoder->takeLosses();
  // In fp32, the scales of mxfp8 would add an eighth to the model's size.
  encoder.reset();
  return passed ? StageLosses{Losses(), losses[0]} : losses;
}

} // namespace diecast
