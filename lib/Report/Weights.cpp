// Measures what the chosen formats do to a checkpoint's values.

#include "diecast/Report/Report.h"

#include "diecast/Checkpoint/SavedWeights.h"
#include "diecast/Numerics/Losses.h"
#include "diecast/Support/Text.h"

#include <cmath>
#include <numeric>

using namespace diecast;

/// Small enough to stay in a core's own cache.
constexpr int64_t chunkElements = 1 << 14;
/// Large enough that a band's set-up costs nothing.
constexpr int64_t bandElements = 1 << 18;

namespace {

/// The storage format, or a gather format that differs from it.
struct Stage {
  const Encoding &encoding;
  /// Those of the current band.
  std::vector<float> scales;
  Losses losses;
};

/// Reads a tensor in bands of rows that share no scale with other rows. It thus
/// holds one chunk of values and one band's scales, whatever the tensor's size.
class Gauge {
public:
  Gauge(const SavedTensor &source, const Report::Encodings &encodings)
      : source(source) {
    // What the checkpoint already holds is copied, and loses nothing.
    if (!source.holds(encodings.storage))
      stages.push_back({encodings.storage, {}, {}});
    if (encodings.gather != encodings.storage)
      stages.push_back({encodings.gather, {}, {}});
  }

  Report::Damage measure() {
    if (stages.empty() || stages.front().encoding.getNumElements() == 0)
      return {};
    const Encoding &encoding = stages.front().encoding;
    double count = encoding.getNumElements();
    int64_t columns = encoding.getNumColumns(), rows = encoding.getNumRows();
    int64_t bandRows = 1;
    for (const Stage &stage : stages)
      if (!stage.encoding.group.empty())
        bandRows = std::lcm(bandRows, stage.encoding.group.front());
    bandRows *= std::max<int64_t>(1, bandElements / columns / bandRows);
    for (int64_t row = 0; row < rows; row += bandRows)
      measureBand(row * columns, std::min(bandRows, rows - row));

    Losses total;
    for (const Stage &stage : stages)
      total += stage.losses;
    return {squaredValues > 0 ? std::sqrt(squaredChanges / squaredValues) : 0,
            std::min(total.clipped / count, 1.0), total.zeroed / count};
  }

  llvm::ArrayRef<Stage> getStages() const { return stages; }

private:
  /// Passes each chunk of the band through the first `numStages`.
  void forEachChunk(int64_t begin, int64_t count, size_t numStages,
                    llvm::function_ref<void(int64_t)> visit) {
    for (int64_t at = 0; at < count; at += chunkElements) {
      size_t length = std::min(count - at, chunkElements);
      codes.resize(length);
      original.resize(length);
      Losses losses = source.readFloats(begin + at, original,
                                        stages.front().encoding.format);
      values = original;
      for (Stage &stage : std::span(stages).first(numStages)) {
        losses += roundTrip(stage.encoding, at, values, stage.scales.data(),
                            codes.data());
        // Passes that only look for scales would count values twice.
        if (numStages == stages.size())
          stage.losses += std::exchange(losses, {});
      }
      visit(at);
    }
  }

  void measureBand(int64_t begin, int64_t rows) {
    int64_t count = rows * stages.front().encoding.getNumColumns();
    for (size_t index = 0; index < stages.size(); ++index) {
      Encoding band = stages[index].encoding;
      if (!band.format.isScaled())
        continue;
      if (!band.shape.empty())
        band.shape.front() = rows;
      std::vector<float> &scales = stages[index].scales;
      scales.assign(band.getNumScales(), 0);
      forEachChunk(begin, count, index, [&](int64_t at) {
        updateAmax(stages[index].encoding, at, values, scales.data());
      });
      for (float &scale : scales)
        scale = computeScale(band.format, scale);
    }
    forEachChunk(begin, count, stages.size(), [&](int64_t) { addChanges(); });
  }

  void addChanges() {
    double changes = 0, sum = 0;
    for (size_t i = 0; i < values.size(); ++i)
      if (double before = original[i]; std::isfinite(before)) {
        changes += (values[i] - before) * (values[i] - before);
        sum += before * before;
      }
    squaredChanges += changes;
    squaredValues += sum;
  }

  const SavedTensor &source;
  std::vector<Stage> stages;
  /// Has room for a chunk in any format.
  std::vector<float> codes;
  std::vector<float> original;
  std::vector<float> values;
  double squaredChanges = 0;
  double squaredValues = 0;
};

} // namespace

std::vector<Report::Warning>
diecast::readWeights(const std::string &path,
                     std::vector<Report::Parameter> &parameters,
                     std::string_view constants) {
  // A checkpoint need not have what the model never reads.
  auto used = llvm::make_filter_range(parameters, [&](const auto &parameter) {
    return !parameter.uses.empty() &&
           !(path.empty() && parameter.kind == "buffer");
  });
  std::vector<WeightRequest> requests;
  for (const Report::Parameter &parameter : used) {
    DType type = parameter.encodings
                     ? DType::F32
                     : parseDType(parameter.graphDType).value_or(DType::I64);
    requests.push_back({{parameter.name},
                        parameter.shape,
                        type,
                        /*isOptional=*/path.empty()});
    llvm::append_range(requests.back().names, parameter.aliases);
  }
  SavedWeights saved = findSavedWeights(path, requests, constants);

  std::vector<Report::Warning> warnings;
  for (auto [parameter, tensor] : llvm::zip(used, saved.tensors)) {
    if (!parameter.encodings || !tensor)
      continue;
    Gauge gauge(*tensor, *parameter.encodings);
    parameter.damage = gauge.measure();
    for (const Stage &stage : gauge.getStages())
      for (const auto &[code, fact, remedy] :
           findLossWarnings(parameter.name, stage.encoding, stage.losses))
        warnings.push_back({code, concat(fact, "; ", remedy)});
  }
  return warnings;
}
