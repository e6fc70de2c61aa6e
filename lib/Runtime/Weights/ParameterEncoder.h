// Streams one parameter from its source into this process's shards.

#ifndef DIECAST_LIB_RUNTIME_WEIGHTS_PARAMETERENCODER_H
#define DIECAST_LIB_RUNTIME_WEIGHTS_PARAMETERENCODER_H

#include "Weights/ParameterSource.h"
#include "diecast/Numerics/RowEncoder.h"
#include "diecast/Support/ThreadPool.h"

namespace diecast {

/// The encodings that a parameter's values pass through. For values that are
/// gathered already, that is the gather format alone.
std::vector<const Encoding *> listStages(const schedule::Parameter &parameter,
                                         bool isGathered);

/// Values pass through the storage format and then, if it differs, the gather
/// format. Each is a stage; a source in the storage format has passed the
/// first. This gives a RowEncoder the local ranks' rows, their slots and the
/// threads, and copies a source that needs no encoding.
class ParameterEncoder {
public:
  /// The stored values also go to the parameter's `masters`, if it has any.
  ParameterEncoder(const schedule::Schedule &schedule, schedule::ParameterId id,
                   std::unique_ptr<ParameterSource> source,
                   const Weights &weights, const Masters *masters,
                   const World &world, const ThreadPool &pool,
                   bool isGathered = false);

  bool isSharded() const { return placement.group.has_value(); }

  /// False for a stage that is unscaled, passed or absent.
  bool needsScales(size_t stage) const;
  /// True if a scale of either stage depends on the rows of several ranks.
  bool spansRanks() const;
  bool needsOtherProcesses() const;

  /// Finds the amax of each of the tensor's scale groups, over this process's
  /// rows. Earlier stages must have their scales.
  void measure(size_t stage);
  /// Other processes' maxima may raise these before makeScales. All three do
  /// nothing for a stage that needs no scales.
  std::span<float> getMaxima(size_t stage);
  void makeScales(size_t stage);

  /// Fills the shards, and returns each stage's losses in them. It uses up the
  /// scales.
  StageLosses encode();

private:
  template <typename Work> void forEachShare(Work work) const;
  RowEncoder::Source getSource() const;
  void writeCodes(int64_t rank, int64_t first, int64_t count) const;

  schedule::ParameterId id;
  std::unique_ptr<ParameterSource> source;
  const Weights &weights;
  const Masters *masters;
  const Weights::Placement &placement;
  const World &world;
  const ThreadPool &pool;
  /// Those whose rows this process loads; rank 0 for a whole parameter.
  std::vector<int64_t> ranks;
  std::vector<const Encoding *> stages;
  /// 1 if the source is in the first stage's format, and else 0.
  size_t passed;
  /// For the stages after those; null if there are none. It has the whole
  /// tensor's scales, though only those of this process's rows are right.
  std::unique_ptr<RowEncoder> encoder;
};

} // namespace diecast

#endif // DIECAST_LIB_RUNTIME_WEIGHTS_PARAMETERENCODER_H
