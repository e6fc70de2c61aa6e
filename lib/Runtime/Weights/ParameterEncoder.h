// Streams one parameter from its source into this process's shards.

#ifndef DIECAST_LIB_RUNTIME_WEIGHTS_PARAMETERENCODER_H
#define DIECAST_LIB_RUNTIME_WEIGHTS_PARAMETERENCODER_H

#include "Weights/ParameterSource.h"
#include "diecast/Support/ThreadPool.h"

#include <array>

namespace diecast {

constexpr size_t maxStages = 2;
using StageLosses = std::array<Losses, maxStages>;

/// The encodings that a parameter's values pass through. For values that are
/// gathered already, that is the gather format alone.
std::vector<const Encoding *> listStages(const schedule::Parameter &parameter,
                                         bool isGathered);

/// Values pass through the storage format and then, if it differs, the gather
/// format. Each is a stage; a source in the storage format has passed the
/// first. Only a small chunk is ever in fp32, so the rows are read once for
/// each scaled stage's maxima and once more to encode them.
class ParameterEncoder {
public:
  /// The stored values also go to the parameter's `masters`, if it has any.
  ParameterEncoder(const schedule::Schedule &schedule, schedule::ParameterId id,
                   std::unique_ptr<ParameterSource> source,
                   const Weights &weights, const Masters *masters,
                   const World &world, const ThreadPool &pool,
                   bool isGathered = false);

  Format getFormat(size_t stage) const { return stages[stage].encoding.format; }
  bool isSharded() const { return placement.group.has_value(); }

  /// False for a stage that is unscaled, passed or absent.
  bool needsScales(size_t stage) const;
  /// True if a scale of either stage depends on the rows of several ranks.
  bool spansRanks() const;
  bool needsOtherProcesses() const;

  /// The amax of each of the tensor's scale groups, over this process's rows.
  /// Empty unless it needs scales. Earlier stages must have
  /// their scales.
  std::vector<float> measure(size_t stage) const;
  void setScales(size_t stage, std::span<const float> amax);

  /// Fills the shards, and returns each stage's losses in them. It uses up the
  /// scales.
  StageLosses encode();

private:
  struct Stage {
    const Encoding &encoding;
    /// For the whole tensor, though only this process's rows' are right.
    std::vector<float> scales;
  };
  struct Chunk;

  template <typename Function> void forEachChunk(Function function) const;
  Losses read(Chunk &chunk) const;
  bool isCopy() const { return stages.size() == 1 && isStored; }
  /// Through the first of two stages.
  Losses passThrough(Chunk &chunk) const;
  void copyScales(int64_t rank) const;

  schedule::ParameterId id;
  std::unique_ptr<ParameterSource> source;
  /// True if the source is in the first stage's format.
  bool isStored = false;
  const Weights &weights;
  const Masters *masters;
  const Weights::Placement &placement;
  const World &world;
  const ThreadPool &pool;
  /// Those whose rows this process loads; rank 0 for a whole parameter.
  std::vector<int64_t> ranks;
  std::vector<Stage> stages;
};

} // namespace diecast

#endif // DIECAST_LIB_RUNTIME_WEIGHTS_PARAMETERENCODER_H
