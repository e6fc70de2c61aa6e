// Checks Linears bit for bit, on numbers whose sum is exact in any order.

#include "Commands.h"
#include "Weights.h"
#include "diecast/Support/Text.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <fstream>
#include <iostream>

namespace diecast::kit {
namespace {

/// Rows for each tile, and more than the largest holds.
constexpr int64_t rowCounts[] = {1, 16, 33, 64, 128, 129, 300};
/// Each run and rank starts at another row of one long input, so that a result
/// which is left over, or another rank's, does not pass.
constexpr int64_t numStarts = 16;
constexpr int64_t numRows = std::ranges::max(rowCounts) + numStarts;

/// A line of the layers' file, which suites.py writes, and its tensors.
struct Layer {
  std::string name;
  /// The layer whose input it reads: itself, or an earlier one.
  std::string source;
  int64_t n = 0, k = 0, groupN = 0, groupK = 0;
  int axis = 0, largest = 0, outputBits = 0;
  bool hasEpilogue = false;
  /// Whether its result is no output, but multiplies the next layer's.
  bool isGate = false;
  std::vector<float> input, weight, bias, expected;
};

} // namespace

static std::vector<Layer> readLayers(const Path &path) {
  std::vector<Layer> layers;
  std::ifstream file(path);
  for (Layer layer; file >> layer.name >> layer.source >> layer.n >> layer.k >>
                    layer.groupN >> layer.groupK >> layer.axis >>
                    layer.largest >> layer.outputBits >> layer.hasEpilogue >>
                    layer.isGate;) {
    if (std::min({layer.n, layer.k, layer.groupN, layer.groupK,
                  int64_t(layer.largest)}) < 1)
      break;
    layers.push_back(layer);
  }
  if (layers.empty() || !file.eof())
    throw Error(concat("cannot read a list of layers from ", path.string()));
  return layers;
}

/// As [k, n]. A group is whole numbers times a power of two, and holds the
/// largest of them, so that a scale is a power of two as well.
static std::vector<float> drawWeight(const Layer &layer, Random &random) {
  std::vector<float> weight(layer.k * layer.n);
  for (int64_t top = 0; top < layer.k; top += layer.groupK)
    for (int64_t left = 0; left < layer.n; left += layer.groupN) {
      int64_t bottom = std::min(top + layer.groupK, layer.k);
      int64_t right = std::min(left + layer.groupN, layer.n);
      float unit = std::ldexp(1.0f, random.draw(-2, 0));
      for (int64_t i = top; i < bottom; ++i)
        for (int64_t j = left; j < right; ++j)
          weight[i * layer.n + j] =
              unit * random.draw(-layer.largest, layer.largest);
      weight[random.draw(top, bottom - 1) * layer.n + left] =
          unit * layer.largest;
    }
  return weight;
}

static float roundToBits(float value, int bits) {
  int exponent = 0;
  float fraction = std::frexp(value, &exponent);
  return std::ldexp(std::nearbyint(std::ldexp(fraction, bits)),
                    exponent - bits);
}

static void drawAndSolve(Layer &layer, Random &random) {
  int64_t n = layer.n, k = layer.k;
  std::vector<float> weight = layer.weight = drawWeight(layer, random);
  if (layer.axis == 1)
    for (int64_t i = 0; i < k; ++i)
      for (int64_t j = 0; j < n; ++j)
        layer.weight[j * k + i] = weight[i * n + j];
  while (std::ssize(layer.input) < numRows * k)
    layer.input.push_back(random.draw(-4, 4));
  for (int64_t j = 0; j < n; ++j)
    layer.bias.push_back(layer.hasEpilogue ? random.draw(-99, 99) : 0);

  for (int64_t row = 0; row < numRows; ++row) {
    std::vector<float> sums = layer.bias;
    for (int64_t i = 0; i < k; ++i) {
      float factor = layer.input[row * k + i];
      for (int64_t j = 0; j < n; ++j)
        sums[j] += factor * weight[i * n + j];
    }
    for (float sum : sums)
      layer.expected.push_back(layer.hasEpilogue && sum < 0
                                   ? 0
                                   : roundToBits(sum, layer.outputBits));
  }
}

static void drawAndSolve(std::vector<Layer> &layers) {
  Random random;
  const Layer *gate = nullptr;
  for (Layer &layer : layers) {
    auto source = std::ranges::find(layers, layer.source, &Layer::name);
    if (source == layers.end() || (gate && gate->n != layer.n))
      throw Error(concat("expected a source for ", layer.name,
                         ", and the width of its gate"));
    layer.input = source->input;
    drawAndSolve(layer, random);
    if (gate)
      std::ranges::transform(layer.expected, gate->expected,
                             layer.expected.begin(), std::multiplies());
    gate = layer.isGate ? &layer : nullptr;
  }
}

static void loadLayers(Session &session, const std::vector<Layer> &layers) {
  std::vector<TensorView> tensors;
  for (const Layer &layer : layers) {
    std::vector<int64_t> shape{layer.k, layer.n};
    if (layer.axis == 1)
      std::ranges::reverse(shape);
    tensors.push_back({layer.name + ".weight", {}, shape, layer.weight.data()});
    if (layer.hasEpilogue)
      tensors.push_back(
          {layer.name + ".bias", {}, {layer.n}, layer.bias.data()});
  }
  loadWeights(session, tensors);
}

/// Says what is wrong with `output`, or nothing.
static std::string compare(const Layer &layer, const TensorView &output,
                           int64_t start, int64_t rows) {
  if (output.element.type != DType::F32 ||
      output.shape != std::vector{rows, layer.n})
    return concat("expected fp32 of ", rows, " by ", layer.n);
  const auto *found = static_cast<const float *>(output.data);
  const float *expected = &layer.expected[start * layer.n];
  int64_t wrong = 0, first = 0;
  for (int64_t i = 0; i < rows * layer.n; ++i)
    if (std::bit_cast<uint32_t>(found[i]) !=
            std::bit_cast<uint32_t>(expected[i]) &&
        wrong++ == 0)
      first = i;
  if (!wrong)
    return "";
  return concat(wrong, " values are wrong; at [", first / layer.n, ", ",
                first % layer.n, "] expected ", expected[first], ", found ",
                found[first]);
}

static std::string runOnce(Session &session, const std::vector<Layer> &layers,
                           int64_t rows, int64_t turn) {
  auto getStart = [&](int64_t rank) { return (5 * turn + rank) % numStarts; };
  std::vector<std::vector<TensorView>> inputs;
  for (int64_t rank : session.getLocalRanks()) {
    std::vector<TensorView> &views = inputs.emplace_back();
    for (const Layer &layer : layers)
      if (layer.source == layer.name)
        views.push_back({layer.name,
                         {},
                         {rows, layer.k},
                         &layer.input[getStart(rank) * layer.k]});
  }
  session.setInputs(inputs);
  session.run();

  std::string faults;
  for (int64_t rank : session.getLocalRanks()) {
    std::vector<TensorView> outputs = session.getOutputs(rank);
    size_t position = 0;
    for (const Layer &layer : layers) {
      if (layer.isGate)
        continue;
      std::string fault =
          compare(layer, outputs.at(position++), getStart(rank), rows);
      if (!fault.empty())
        faults += concat("\n  ", layer.name, ", ", rows, " rows, rank ", rank,
                         ": ", fault);
    }
  }
  return faults;
}

void checkGemms(const Artifact &artifact, const SessionOptions &options,
                const Path &list) {
  std::vector<Layer> layers = readLayers(list);
  drawAndSolve(layers);
  Session session(artifact, options);
  loadLayers(session, layers);

  // Time on a GPU is dear, so one run tells all that is wrong.
  std::string faults;
  int64_t turn = 0;
  for (int64_t rows : rowCounts) {
    faults += runOnce(session, layers, rows, turn++);
    // After a hang, the log tells how far it came. The simulator adds which
    // kernels ran.
    std::cout << concat("ran ", rows, " rows ",
                        session.getFigures().simulatorCounters, "\n")
              << std::flush;
  }
  session.together([&] {
    if (!faults.empty())
      throw Error("results differ from the reference:" + faults);
  });
}

} // namespace diecast::kit
