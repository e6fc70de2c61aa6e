// Streams one parameter from its file into this process's shards.

#ifndef DIECAST_LIB_RUNTIME_PARAMETERENCODER_H
#define DIECAST_LIB_RUNTIME_PARAMETERENCODER_H

#include "Runtime/Team.h"
#include "Runtime/Weights.h"
#include "Runtime/World.h"
#include "diecast/Checkpoint/Safetensors.h"
#include "diecast/Numerics/Codec.h"

namespace diecast {

/// Values pass through the storage format and then, if it differs, the gather
/// format. Each is a stage. Only a small chunk is ever in fp32, so the rows are
/// read once for each scaled stage's maxima and once more to encode them.
class ParameterEncoder {
public:
  static constexpr size_t maxStages = 2;

  ParameterEncoder(const schedule::Schedule &schedule, schedule::ParameterId id,
                   FileTensor source, const Weights &weights,
                   const World &world, const Team &team);

  size_t getNumStages() const { return stages.size(); }
  Format getFormat(size_t stage) const { return stages[stage].encoding.format; }
  bool isSharded() const { return placement.group.has_value(); }

  /// True if a scale of either stage depends on another process's rows.
  bool needsOtherProcesses() const;

  /// The amax of each of the tensor's scale groups, over this process's rows.
  /// Empty for a stage that is unscaled or absent. Earlier stages must have
  /// their scales.
  std::vector<float> measure(size_t stage) const;
  void setScales(size_t stage, std::span<const float> amax);

  /// Fills the shards, and returns each stage's losses in them. It uses up the
  /// scales.
  std::array<Losses, maxStages> encode();

private:
  struct Stage {
    const Encoding &encoding;
    /// For the whole tensor, though only this process's rows' are right.
    std::vector<float> scales;
  };
  struct Chunk;

  template <typename Function> void forEachChunk(Function function) const;
  Losses read(Chunk &chunk) const;
  Losses passThrough(const Stage &stage, Chunk &chunk) const;
  void copyScales(int64_t rank) const;

  schedule::ParameterId id;
  FileTensor source;
  DType sourceType;
  const Weights &weights;
  const Weights::Placement &placement;
  const World &world;
  const Team &team;
  /// Those whose rows this process loads; rank 0 for a whole parameter.
  std::vector<int64_t> ranks;
  std::vector<Stage> stages;
};

} // namespace diecast

#endif // DIECAST_LIB_RUNTIME_PARAMETERENCODER_H
