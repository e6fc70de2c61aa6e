// Measures what the chosen formats do to a checkpoint's values.

#include "diecast/Report/Report.h"

#include "diecast/Checkpoint/SavedWeights.h"
#include "diecast/Numerics/Losses.h"
#include "diecast/Numerics/RowEncoder.h"
#include "diecast/Support/Text.h"

#include <cmath>
#include <numeric>

using namespace diecast;

/// Large enough that a band's set-up costs nothing.
constexpr int64_t bandElements = 1 << 18;

namespace {

/// Reads a tensor in bands of rows that share no scale with other rows. It thus
/// holds one chunk of values and one band's scales, whatever the tensor's size.
class Gauge {
public:
  Gauge(const SavedTensor &source, const Report::Encodings &encodings)
      : source(source) {
    // What the checkpoint already holds is copied, and loses nothing.
    if (!source.holds(encodings.storage))
      stages.push_back(encodings.storage);
    if (encodings.gather != encodings.storage)
      stages.push_back(encodings.gather);
  }

  Report::Damage measure() {
    if (stages.empty() || stages.front().getNumElements() == 0)
      return {};
    const Encoding &encoding = stages.front();
    double count = encoding.getNumElements();
    int64_t columns = encoding.getNumColumns(), rows = encoding.getNumRows();
    int64_t bandRows = 1;
    for (const Encoding &stage : stages)
      for (const PlaneLayout &plane : stage.getPlanes())
        bandRows = std::lcm(bandRows, plane.bandRows);
    bandRows *= std::max<int64_t>(1, bandElements / columns / bandRows);
    for (int64_t row = 0; row < rows; row += bandRows)
      measureBand(row * columns, std::min(bandRows, rows - row));

    Losses total;
    for (const Losses &lost : losses)
      total += lost;
    return {squaredValues > 0 ? std::sqrt(squaredChanges / squaredValues) : 0,
            std::min(total.clipped / count, 1.0), total.zeroed / count};
  }

  /// The storage format, and a gather format that differs from it.
  std::vector<Encoding> stages;
  StageLosses losses;

private:
  void measureBand(int64_t begin, int64_t rows) {
    std::vector<Encoding> bands = stages;
    for (Encoding &band : bands)
      band = band.withRows(rows);
    RowEncoder encoder(bands);
    auto read = [&](int64_t first, std::span<float> chunk, Format format) {
      return source.readFloats(begin + first, chunk, format);
    };
    encoder.findScales({read});
    auto readAndKeep = [&](int64_t first, std::span<float> chunk,
                           Format format) {
      Losses lost = read(first, chunk, format);
      original.assign(chunk.begin(), chunk.end());
      return lost;
    };
    encoder.encode({readAndKeep}, 0, bands.front().getNumElements(),
                   /*codes=*/nullptr, [&](const RowEncoder::Chunk &chunk) {
                     values.resize(original.size());
                     encoder.decode(chunk, values);
                     addChanges();
                   });
    StageLosses lost = encoder.takeLosses();
    for (size_t stage = 0; stage < maxStages; ++stage)
      losses[stage] += lost[stage];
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
  /// The current chunk, as it was read and as it is after the last stage.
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
    DType type =
        parameter.encodings ? DType::F32 : *parseDType(parameter.graphDType);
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
    for (auto [stage, losses] : llvm::zip(gauge.stages, gauge.losses))
      for (const auto &[code, fact, remedy] :
           findLossWarnings(parameter.name, stage, losses))
        warnings.push_back({code, concat(fact, "; ", remedy)});
  }
  return warnings;
}
