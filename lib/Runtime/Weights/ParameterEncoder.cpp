// Streams one parameter from its source into this process's shards.

#include "Weights/ParameterEncoder.h"

#include "diecast/Numerics/Losses.h"
#include "diecast/Numerics/Maxima.h"

namespace diecast {

/// Small enough to stay in a core's own cache from reading to encoding.
constexpr int64_t chunkElements = 1 << 14;

/// Consecutive elements of one rank's rows.
struct ParameterEncoder::Chunk {
  int64_t part = 0;
  /// Counted from the start of the tensor.
  int64_t first = 0;
  std::span<float> values;
  /// Has room for the elements in any format.
  float *codes = nullptr;
  /// Where they go in the shard.
  std::byte *destination = nullptr;
  /// And in the master, if that is another place.
  std::byte *master = nullptr;
};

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
      ranks(placement.group ? world.getLocalRanks() : std::vector<int64_t>{0}) {
  for (const Encoding *encoding :
       listStages(schedule.parameters[id], isGathered))
    stages.push_back({*encoding, {}});
  isStored = this->source->isEncodedAs(stages.front().encoding);
}

bool ParameterEncoder::needsScales(size_t stage) const {
  return stage < stages.size() && getFormat(stage).isScaled() &&
         !(stage == 0 && isStored);
}

bool ParameterEncoder::spansRanks() const {
  if (!isSharded() || world.getSize() == 1)
    return false;
  for (size_t stage = 0; stage < stages.size(); ++stage)
    if (const Encoding &encoding = stages[stage].encoding;
        needsScales(stage) &&
        (ShardLayout::scalesSpanRows(encoding) ||
         placement.slot.rowsPerRank % encoding.group[0] != 0))
      return true;
  return false;
}

bool ParameterEncoder::needsOtherProcesses() const {
  return spansRanks() && std::ssize(ranks) != world.getSize();
}

template <typename Function>
void ParameterEncoder::forEachChunk(Function function) const {
  const Encoding &target = stages.back().encoding;
  int64_t width = getByteWidth(target.format.element);
  int64_t masterWidth = getByteWidth(getFormat(0).element);
  for (int64_t rank : ranks) {
    Weights::Rows rows = weights.getRows(id, rank);
    int64_t first = rows.first, count = rows.count;
    std::byte *data = weights.getBuffer(id, rank) + placement.slot.dataOffset;
    std::byte *master = masters ? masters->get(id, rank) : nullptr;
    int64_t parts = pool.countParts(count, chunkElements);
    pool.run(parts, [&](int64_t part) {
      std::vector<float> values(std::min(count, chunkElements));
      std::vector<float> codes(isStored ? 0 : values.size());
      Share share(count, part, parts);
      for (int64_t at = share.begin; at < share.end; at += chunkElements) {
        size_t length = std::min(share.end - at, chunkElements);
        Chunk chunk{part, first + at, std::span(values).first(length),
                    codes.data(), data + at * width};
        if (master && master != data)
          chunk.master = master + at * masterWidth;
        function(chunk);
      }
    });
  }
}

Losses ParameterEncoder::read(Chunk &chunk) const {
  return source->read(chunk.first, chunk.values, getFormat(0));
}

Losses ParameterEncoder::passThrough(Chunk &chunk) const {
  if (isStored)
    return {};
  return roundTrip(stages[0].encoding, chunk.first, chunk.values,
                   stages[0].scales.data(), chunk.codes);
}

std::vector<float> ParameterEncoder::measure(size_t stage) const {
  if (!needsScales(stage))
    return {};
  const Encoding &encoding = stages[stage].encoding;
  std::vector<Maxima> parts(pool.getNumThreads());
  forEachChunk([&](Chunk &chunk) {
    read(chunk);
    if (stage > 0)
      passThrough(chunk);
    parts[chunk.part].add(encoding, chunk.first, chunk.values);
  });
  std::vector<float> amax(encoding.getNumScales());
  for (const Maxima &part : parts)
    part.mergeInto(amax);
  return amax;
}

void ParameterEncoder::setScales(size_t stage, std::span<const float> amax) {
  for (float value : amax)
    stages[stage].scales.push_back(computeScale(getFormat(stage), value));
}

void ParameterEncoder::copyScales(int64_t rank) const {
  const ShardLayout::Slot &slot = placement.slot;
  const std::vector<float> &scales = stages.back().scales;
  int64_t first = slot.sharesScales ? 0 : rank * slot.scalesPerRank;
  Format format = stages.back().encoding.format;
  int64_t count = weights.getScaleBytes(id, rank) / format.getScaleBytes();
  if (count == 0)
    return;
  std::byte *stored = weights.getBuffer(id, rank) + slot.scaleOffset;
  if (isCopy())
    source->copyScales(stages.back().encoding, first, count, stored);
  else
    storeScales(format, std::span(scales).subspan(first, count), stored);
}

StageLosses ParameterEncoder::encode() {
  const Stage &last = stages.back();
  std::vector<StageLosses> lossesOfPart(pool.getNumThreads());
  forEachChunk([&](Chunk &chunk) {
    StageLosses &losses = lossesOfPart[chunk.part];
    if (isCopy()) {
      source->copyCodes(chunk.first, chunk.values.size(), chunk.destination);
    } else {
      losses[0] += read(chunk);
      if (stages.size() > 1)
        losses[0] += passThrough(chunk);
      losses[stages.size() - 1] +=
          diecast::encode(last.encoding, chunk.first, chunk.values,
                          last.scales.data(), chunk.destination);
    }
    if (chunk.master && stages.size() > 1)
      storeFloats(chunk.values, getFormat(0).element, chunk.master);
    else if (chunk.master)
      std::memcpy(chunk.master, chunk.destination,
                  chunk.values.size() * getByteWidth(getFormat(0).element));
  });
  for (int64_t rank : ranks)
    copyScales(rank);
  // In fp32, those of mxfp8 would add an eighth to the model's size.
  for (Stage &stage : stages)
    stage.scales = std::vector<float>();

  StageLosses total;
  for (const StageLosses &losses : lossesOfPart)
    for (size_t stage = 0; stage < maxStages; ++stage)
      total[stage] += losses[stage];
  return total;
}

} // namespace diecast
