// Streams one parameter from its file into this process's shards.

#include "Runtime/ParameterEncoder.h"

#include "diecast/Numerics/Losses.h"

namespace diecast {

/// Small enough to stay in a core's own cache from reading to encoding.
constexpr int64_t chunkElements = 1 << 14;

/// Consecutive elements of one rank's rows.
struct ParameterEncoder::Chunk {
  int64_t part = 0;
  /// Counted from the start of the tensor.
  int64_t first = 0;
  std::span<float> values;
  /// Has room for the elements in any dtype.
  double *codes = nullptr;
  /// Where they go in the shard.
  std::byte *destination = nullptr;
};

ParameterEncoder::ParameterEncoder(const schedule::Schedule &schedule,
                                   schedule::ParameterId id, FileTensor source,
                                   const Weights &weights, const World &world,
                                   const Team &team)
    : id(id), source(std::move(source)),
      sourceType(this->source.getElementType().type), weights(weights),
      placement(weights.getPlacement(id)), world(world), team(team),
      ranks(placement.group ? world.getLocalRanks() : std::vector<int64_t>{0}) {
  const schedule::Parameter &parameter = schedule.parameters[id];
  stages.push_back({parameter.storage, {}});
  if (parameter.gather != parameter.storage)
    stages.push_back({parameter.gather, {}});
}

bool ParameterEncoder::needsOtherProcesses() const {
  if (!isSharded() || std::ssize(ranks) == world.getSize())
    return false;
  return std::ranges::any_of(stages, [&](const Stage &stage) {
    const Encoding &encoding = stage.encoding;
    return ShardLayout::scalesSpanRows(encoding) ||
           (encoding.format.isScaled() &&
            placement.slot.rowsPerRank % encoding.group[0] != 0);
  });
}

template <typename Function>
void ParameterEncoder::forEachChunk(Function function) const {
  const Encoding &target = stages.back().encoding;
  int64_t width = getByteWidth(target.format.element);
  for (int64_t rank : ranks) {
    int64_t first = placement.slot.getFirstRow(rank) * target.getNumColumns();
    int64_t count = placement.slot.getNumRows(rank) * target.getNumColumns();
    std::byte *data = weights.getBuffer(id, rank) + placement.slot.dataOffset;
    int64_t parts = team.countParts(count, chunkElements);
    team.run(parts, [&](int64_t part) {
      std::vector<float> values(std::min(count, chunkElements));
      std::vector<double> codes(values.size());
      Share share(count, part, parts);
      for (int64_t at = share.begin; at < share.end; at += chunkElements) {
        size_t length = std::min(share.end - at, chunkElements);
        Chunk chunk{part, first + at, std::span(values).first(length),
                    codes.data(), data + at * width};
        function(chunk);
      }
    });
  }
}

Losses ParameterEncoder::read(Chunk &chunk) const {
  if (sourceType == DType::F32) {
    source.read(chunk.first, chunk.values.size(), chunk.values.data());
    return {};
  }
  source.read(chunk.first, chunk.values.size(), chunk.codes);
  return loadForEncoding(sourceType, chunk.codes, getFormat(0), chunk.values);
}

Losses ParameterEncoder::passThrough(const Stage &stage, Chunk &chunk) const {
  return roundTrip(stage.encoding, chunk.first, chunk.values,
                   stage.scales.data(), chunk.codes);
}

std::vector<float> ParameterEncoder::measure(size_t stage) const {
  if (stage >= stages.size() || !getFormat(stage).isScaled())
    return {};
  const Encoding &encoding = stages[stage].encoding;
  std::vector<std::vector<float>> amaxOfPart(team.getNumThreads());
  forEachChunk([&](Chunk &chunk) {
    read(chunk);
    if (stage > 0)
      passThrough(stages[0], chunk);
    std::vector<float> &amax = amaxOfPart[chunk.part];
    amax.resize(encoding.getNumScales());
    updateAmax(encoding, chunk.first, chunk.values, amax.data());
  });
  std::vector<float> amax(encoding.getNumScales());
  for (const std::vector<float> &partial : amaxOfPart)
    for (size_t i = 0; i < partial.size(); ++i)
      amax[i] = std::max(amax[i], partial[i]);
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
  if (count > 0)
    storeScales(format, std::span(scales).subspan(first, count),
                weights.getBuffer(id, rank) + slot.scaleOffset);
}

std::array<Losses, ParameterEncoder::maxStages> ParameterEncoder::encode() {
  bool isCopy = stages.size() == 1 && getFormat(0) == Format{sourceType};
  const Stage &last = stages.back();
  std::vector<std::array<Losses, maxStages>> lossesOfPart(team.getNumThreads());
  forEachChunk([&](Chunk &chunk) {
    if (isCopy)
      return source.read(chunk.first, chunk.values.size(), chunk.destination);
    std::array<Losses, maxStages> &losses = lossesOfPart[chunk.part];
    losses[0] += read(chunk);
    if (stages.size() > 1)
      losses[0] += passThrough(stages[0], chunk);
    losses[stages.size() - 1] +=
        diecast::encode(last.encoding, chunk.first, chunk.values,
                        last.scales.data(), chunk.destination);
  });
  for (int64_t rank : ranks)
    copyScales(rank);
  // In fp32, those of mxfp8 would add an eighth to the model's size.
  for (Stage &stage : stages)
    stage.scales = std::vector<float>();

  std::array<Losses, maxStages> total;
  for (const std::array<Losses, maxStages> &losses : lossesOfPart)
    for (size_t stage = 0; stage < maxStages; ++stage)
      total[stage] += losses[stage];
  return total;
}

} // namespace diecast
