// Tests fused GEMMs on a stack of experts.

#include "Runtime/Builder.h"
#include "diecast/Artifact/Verify.h"

#include <cmath>

namespace diecast::test {
namespace {

constexpr int64_t experts = 5, outputs = 150, inputs = 200;
/// The window, which starts within a block on both axes.
constexpr int64_t firstOutput = 3, n = 140, firstInput = 32, k = 163;

/// Exact in every format: small whole numbers and 448, which every group has,
/// times a power of two that changes from one of its groups to the next.
float getWeight(std::string_view format, int64_t expert, int64_t out,
                int64_t in) {
  int64_t group = 0;
  if (format.ends_with("channel"))
    group = expert + out;
  if (format.ends_with("block"))
    group = expert + out / 128 + 2 * (in / 128);
  if (format.starts_with("mx"))
    group = expert + out + in / 32;
  int64_t code =
      in % 32 == 0 ? 448 : (expert * 7 + out * 3 + in * in) % 31 - 15;
  return std::ldexp(code, group % 3 - 4);
}

class Experts : public FolderTest {
protected:
  void build(const char *format, int64_t axis, DType compute = DType::F32) {
    session.reset();
    model = {};
    std::vector<float> values;
    Shape shape{experts, axis ? outputs : inputs, axis ? inputs : outputs};
    for (int64_t expert = 0; expert < experts; ++expert)
      for (int64_t a = 0; a < shape[1]; ++a)
        for (int64_t b = 0; b < shape[2]; ++b)
          values.push_back(
              getWeight(format, expert, axis ? a : b, axis ? b : a));
    ParameterId stack = model.addParameter("stack", shape, format, 0, values);
    Parameter &parameter = model.schedule.parameters[stack];
    parameter.storage = parameter.gather =
        Encoding::get(shape, *Format::parse(format), {0, 2 - axis});
    BufferId bias = model.addDecode(model.addParameter("bias", {n}, "fp32"));
    BufferId x = model.addInput("x", DType::F32);
    BufferId chosen = model.addInput("chosen", DType::I64);
    SizeId m = model.getLength(chosen);
    BufferId y = model.addBuffer(model.addProduct(m, n));
    FusedGemm gemm{.parameter = stack,
                   .contractionAxis = axis,
                   .firstRow = axis ? firstOutput : firstInput,
                   .firstColumn = axis ? firstInput : firstOutput,
                   .m = m,
                   .n = n,
                   .k = k,
                   .compute = compute,
                   .input = x,
                   .bias = bias,
                   .result = y,
                   .experts = chosen};
    Schedule &schedule = model.schedule;
    schedule.groups = {{"all", {stack}}};
    schedule.steps.insert(schedule.steps.end(),
                          {GatherStart{0}, GatherWait{0}, gemm, Release{0}});
    schedule.outputs = {{"y", {model.getLength(y)}, y}};
    model.saveWeights(at("w"));
  }

  void start(const SessionOptions &options = {}) {
    session.emplace(model, options);
    session->loadWeights(at("w"));
  }

  /// Row i of the input is the same whatever the number of rows, and exact in
  /// bf16.
  std::vector<float> run(const std::vector<int64_t> &chosen) {
    x.resize(chosen.size() * k);
    for (size_t i = 0; i < x.size(); ++i)
      x[i] = std::ldexp(int64_t(i * i % 251) - 125, -int(i % 17) - 7);
    std::vector<TensorView> views{
        {"x", {DType::F32}, {std::ssize(x)}, x.data()},
        {"chosen", {DType::I64}, {std::ssize(chosen)}, chosen.data()}};
    session->setInputs(std::vector(session->getLocalRanks().size(), views));
    size_t before = allocatedBytes;
    session->run();
    EXPECT_EQ(allocatedBytes, before);
    return getValues(session->getOutputs(session->getLocalRanks().back())[0]);
  }

  void expectRight(const char *format, const std::vector<int64_t> &chosen) {
    std::vector<float> y = run(chosen);
    ASSERT_EQ(y.size(), chosen.size() * n);
    for (int64_t out = 0; out < n; ++out) {
      double weights[experts][k];
      for (int64_t i = 0; i < experts * k; ++i)
        weights[i / k][i % k] =
            getWeight(format, i / k, firstOutput + out, firstInput + i % k);
      for (size_t row = 0; row < chosen.size(); ++row) {
        double sum = model.weights["bias"][out];
        for (int64_t in = 0; in < k; ++in)
          sum += x[row * k + in] * weights[chosen[row]][in];
        ASSERT_NEAR(y[row * n + out], sum, 2e-4)
            << format << ", row " << row << " of " << chosen.size();
      }
    }
  }

  FusedGemm &getGemm() { return std::get<FusedGemm>(model.schedule.steps[3]); }

  Builder model;
  std::vector<float> x;
  std::optional<Session> session;
};

/// Expert 1 is never chosen, and the last gets most rows.
std::vector<int64_t> route(int64_t rows) {
  std::vector<int64_t> chosen(rows);
  for (int64_t row = 0; row < rows; ++row)
    chosen[row] = std::array{4, 0, 4, 4, 3, 4, 2, 4}[row % 8];
  return chosen;
}

constexpr const char *formats[] = {
    "bf16", "fp8_e4m3:tensor", "fp8_e4m3:channel", "fp8_e4m3:block", "mxfp8"};

TEST_F(Experts, EachRowMeetsItsOwnMatrix) {
  for (const char *format : formats)
    for (int64_t axis : {0, 1}) {
      build(format, axis,
            axis == (format[0] == 'f') ? DType::BF16 : DType::F32);
      start({.ranks = 2, .threads = 3});
      for (int64_t rows : {0, 1, 10, 20, 40, 90, 900})
        expectRight(format, route(rows));
    }
}

TEST_F(Experts, BitsDependOnNeitherRanksNorThreadsNorOtherRows) {
  for (const char *format : formats)
    for (int64_t axis : {0, 1})
      for (int64_t rows : {10, 90}) {
        build(format, axis, DType::BF16);
        start({.threads = 1});
        std::vector<float> expected = run(route(rows));
        for (int64_t ranks : {2, 7}) {
          start({ranks, GatherMode::Collective, /*threads=*/ranks / 2 + 1});
          ASSERT_EQ(run(route(rows)), expected) << format << ranks;
        }
        std::vector<int64_t> alone(rows, 0);
        alone[0] = route(rows)[0];
        ASSERT_TRUE(std::equal(&expected[0], &expected[n], run(alone).begin()))
            << format;
      }
}

TEST_F(Experts, ANumberOutOfRangeFailsTheRun) {
  build("mxfp8", 1);
  start();
  EXPECT_ERROR(run({0, 5}), "expert 5 at position 1 is out of range for "
                            "'stack', which has 5 experts");
  EXPECT_ERROR(run({-1}), "expert -1 at position 0");
  expectRight("mxfp8", {0, 4});
}

TEST_F(Experts, SurviveBeingWrittenAndRead) {
  build("bf16", 1);
  writeArtifact(model, at("artifact"));
  static_cast<Artifact &>(model) = readArtifact(at("artifact"));
  EXPECT_EQ(getGemm().experts, model.schedule.inputs[1].buffer);
}

TEST_F(Experts, VerifyChecksTheStackAndTheWindow) {
  build("mxfp8", 1);
  FusedGemm good = getGemm();
  getGemm().firstColumn = 31;
  EXPECT_ERROR(verify(model.schedule), "other than in steps of 1 or 32");
  (getGemm() = good).firstRow = outputs - n + 1;
  EXPECT_ERROR(verify(model.schedule), "the window lies outside");
  (getGemm() = good).parameter = 1;
  EXPECT_ERROR(verify(model.schedule),
               "expected a stack of matrices, found [140]");
  getGemm() = good;
  model.schedule.buffers[*good.experts].type = DType::I32;
  EXPECT_ERROR(verify(model.schedule), "expected int64 experts, found int32");
}

} // namespace
} // namespace diecast::test
