// A small language model that uses every way of holding a weight.

#include "Runtime/TinyModel.h"

#include "diecast/Checkpoint/Safetensors.h"

#include <sys/utsname.h>

#include <cmath>

namespace diecast::test {

TinyModel::TinyModel() {
  utsname host{};
  uname(&host);
  schedule.architecture = host.machine;
  schedule.kernels = {{"squash", {"expected a positive gain"}}};
  library = readFile(DIECAST_TEST_KERNELS);

  const char *channel = "fp8_e4m3:channel";
  ParameterId embed = addParameter("embed", {vocabulary, width}, channel, 0);
  ParameterId up = addParameter("up", {width, hidden}, channel, 1);
  ParameterId bias = addParameter("bias", {hidden}, "fp32");
  ParameterId down = addParameter("down", {width + 1, hidden}, "bf16");
  ParameterId gain = addParameter("gain", {}, "fp32", 0, {0.75});
  schedule.parameters[down].gather =
      Encoding::get({width + 1, hidden}, *Format::parse("fp8_e4m3:tensor"), {});
  schedule.groups = {{"root", {embed}}, {"up", {up, bias}}, {"down", {down}}};

  BufferId ids = addInput("ids", DType::I64);
  SizeId m = getLength(ids);
  auto addRows = [&](int64_t n) { return addBuffer(addProduct(m, n)); };
  auto add = [&](std::initializer_list<Step> steps) {
    schedule.steps.insert(schedule.steps.end(), steps);
  };
  auto addGemm = [&](FusedGemm gemm) {
    gemm.m = m;
    gemm.result = addRows(gemm.n);
    add({gemm});
    return gemm.result;
  };

  BufferId x = addRows(width), squashed = addRows(hidden);
  add({GatherStart{0}, GatherStart{1}, GatherWait{0},
       Lookup{embed, ids, x, "model.py:3"}, GatherStart{2}, GatherWait{1}});
  x = addGemm({.parameter = up,
               .contractionAxis = 0,
               .n = hidden,
               .k = width,
               .input = x,
               .bias = addDecode(bias)});
  add({Release{1},
       Dispatch{0, {x, addDecode(gain)}, {squashed}, {getLength(x)}, "act"},
       GatherWait{2}});
  x = addGemm({.parameter = down,
               .firstRow = 1,
               .n = width,
               .k = hidden,
               .input = squashed});
  x = addGemm({.parameter = embed, .n = vocabulary, .k = width, .input = x});
  add({Release{2}, Release{0}});
  schedule.outputs = {{"logits", {m, addConstant(vocabulary)}, x}};
}

static float roundTo(float value, int mantissaBits, int leastExponent) {
  int last = std::max(std::ilogb(value), leastExponent) - mantissaBits;
  return std::ldexp(std::nearbyint(std::ldexp(value, -last)), last);
}

/// `getGroup` maps a position to the number of its scale.
template <typename GetGroup>
static std::vector<float> quantise(std::vector<float> values,
                                   GetGroup getGroup) {
  std::map<size_t, float> amax;
  for (size_t i = 0; i < values.size(); ++i)
    amax[getGroup(i)] = std::max(amax[getGroup(i)], std::abs(values[i]));
  for (size_t i = 0; i < values.size(); ++i) {
    float scale = amax[getGroup(i)] / 448;
    values[i] = roundTo(values[i] / scale, 3, -6) * scale;
  }
  return values;
}

std::vector<float>
TinyModel::computeReference(const std::vector<int64_t> &ids) const {
  auto embed =
      quantise(weights.at("embed"), [](size_t i) { return i / width; });
  auto up = quantise(weights.at("up"), [](size_t i) { return i % hidden; });
  std::vector<float> down = weights.at("down");
  for (float &value : down)
    value = roundTo(value, 7, -126);
  down = quantise(down, [](size_t) { return 0; });

  std::vector<float> logits;
  for (int64_t id : ids) {
    double x[width] = {};
    for (int64_t h = 0; h < hidden; ++h) {
      double sum = weights.at("bias")[h];
      for (int64_t w = 0; w < width; ++w)
        sum += double(embed[id * width + w]) * up[w * hidden + h];
      sum = std::tanh(weights.at("gain")[0] * sum);
      for (int64_t w = 0; w < width; ++w)
        x[w] += sum * down[(w + 1) * hidden + h];
    }
    for (int64_t v = 0; v < vocabulary; ++v) {
      double sum = 0;
      for (int64_t w = 0; w < width; ++w)
        sum += x[w] * embed[v * width + w];
      logits.push_back(sum);
    }
  }
  return logits;
}

std::vector<int64_t> makeIds(int64_t count) {
  std::vector<int64_t> ids(count);
  for (int64_t i = 0; i < count; ++i)
    ids[i] = (count + 5 * i) % TinyModel::vocabulary;
  return ids;
}

std::vector<TensorView> viewIds(const std::vector<int64_t> &ids) {
  return {{"ids", {DType::I64}, {std::ssize(ids)}, ids.data()}};
}

void TinyModelTest::SetUp() {
  FolderTest::SetUp();
  job = {.weights = at("weights"), .inputs = at("in"), .outputs = at("out")};
  model.saveWeights(job.weights);
  saveIds("in", makeIds(9));
}

void TinyModelTest::saveIds(const std::string &name,
                            const std::vector<int64_t> &ids) const {
  writeSafetensors(viewIds(ids), at(name));
}

} // namespace diecast::test
