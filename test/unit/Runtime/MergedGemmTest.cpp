// Tests merged GEMMs against the steps that they stand for.

#include "Runtime/Builder.h"

#include <sys/utsname.h>

#include <cmath>

namespace diecast::test {
namespace {

constexpr int64_t n = 330, k = 160;

class MergedGemms : public FolderTest {
protected:
  /// Computes x Q, x K + bias and x V, and then gate(x G, x U, extra).
  void build(const char *format, int64_t axis, DType compute) {
    separate = {};
    Builder &model = separate;
    Schedule &schedule = model.schedule;
    utsname host{};
    uname(&host);
    schedule.architecture = host.machine;
    schedule.kernels = {{"gate", {"expected a number"}}};
    model.library = readFile(DIECAST_TEST_KERNELS);
    BufferId x = model.addInput("x", DType::F32);
    BufferId extra = model.addInput("extra", DType::F32);
    SizeId m = model.addSize(
        {Size::Op::Div, 0, 0, {model.getLength(x), model.addConstant(k)}});
    BufferId bias = model.addDecode(model.addParameter("bias", {70}, "fp32"));
    schedule.groups = {{"all", {}}};
    std::vector<FusedGemm> products;
    for (int64_t width : {int64_t(200), int64_t(70), int64_t(3), n, n}) {
      // A second weight of one size would get the same random values.
      std::vector<float> values = makeRandom(width * k + std::ssize(products));
      values.resize(width * k);
      Shape shape{axis ? width : k, axis ? k : width};
      ParameterId id = model.addParameter(std::to_string(products.size()),
                                          shape, format, 1 - axis, values);
      schedule.groups[0].parameters.push_back(id);
      products.push_back(
          {.parameter = id,
           .contractionAxis = axis,
           .m = m,
           .n = width,
           .k = k,
           .compute = compute,
           .output = compute,
           .input = x,
           .bias = width == 70 ? std::optional(bias) : std::nullopt,
           .result = model.addBuffer(model.addProduct(m, width))});
    }
    SizeId length = model.addProduct(m, n);
    Dispatch gate{0,
                  {products[3].result, products[4].result, extra},
                  {model.addBuffer(length)},
                  std::vector(4, length),
                  "mlp"};
    for (BufferId id : {products[0].result, products[1].result,
                        products[2].result, gate.results[0]})
      schedule.outputs.push_back(
          {std::to_string(id), {model.getLength(id)}, id});
    schedule.steps.insert(schedule.steps.end(),
                          {GatherStart{0}, GatherWait{0}});
    model.saveWeights(at("w"));

    merged = model;
    merged.schedule.steps.insert(
        merged.schedule.steps.end(),
        {MergedGemm{{products[0], products[1], products[2]}, std::nullopt},
         MergedGemm{{products[3], products[4]}, gate}, Release{0}});
    schedule.steps.insert(schedule.steps.end(), products.begin(),
                          products.end());
    schedule.steps.insert(schedule.steps.end(), {gate, Release{0}});
  }

  static std::vector<std::vector<float>> run(Session &session, int64_t rows,
                                             const std::vector<float> &extra) {
    std::vector<float> x = makeRandom(rows * k);
    std::vector<TensorView> views{
        {"x", {}, {std::ssize(x)}, x.data()},
        {"extra", {}, {std::ssize(extra)}, extra.data()}};
    session.setInputs(std::vector(session.getLocalRanks().size(), views));
    size_t before = allocatedBytes;
    session.run();
    EXPECT_EQ(allocatedBytes, before);
    std::vector<std::vector<float>> results;
    for (const TensorView &output :
         session.getOutputs(session.getLocalRanks().back()))
      results.push_back(getValues(output));
    return results;
  }

  Builder separate, merged;
};

TEST_F(MergedGemms, HaveTheBitsOfSeparateSteps) {
  for (const char *format : {"fp32", "bf16", "fp16", "fp8_e5m2:tensor",
                             "fp8_e4m3:channel", "fp8_e4m3:block", "mxfp8"})
    for (int64_t axis : {0, 1}) {
      build(format, axis,
            axis == (format[1] == 'p') ? DType::BF16 : DType::F32);
      Session reference(separate, {.threads = 1});
      Session direct(merged, {3, GatherMode::Direct, /*threads=*/2});
      Session collective(merged, {2, GatherMode::Collective, /*threads=*/5});
      for (Session *session : {&reference, &direct, &collective})
        session->loadWeights(at("w"));
      for (int64_t rows : {1, 0, 5, 70}) {
        std::vector<float> extra = makeRandom(rows * n);
        auto expected = run(reference, rows, extra);
        for (Session *session : {&direct, &collective})
          ASSERT_EQ(run(*session, rows, extra), expected)
              << format << ", axis " << axis << ", " << rows << " rows";
      }
    }
}

TEST_F(MergedGemms, AnEpiloguesProductsTakeNoRoom) {
  constexpr int64_t rows = 4000;
  build("bf16", 1, DType::F32);
  Session session(merged, {.threads = 1});
  session.loadWeights(at("w"));
  run(session, rows, std::vector<float>(rows * n));
  // The outputs and the packed input, and less than one product besides.
  EXPECT_LT(session.getFigures().arenaBytes, 4 * rows * (273 + n + k + n));
}

TEST_F(MergedGemms, AnEpiloguesFaultsAreReported) {
  build("bf16", 1, DType::F32);
  Session session(merged, {.threads = 2});
  session.loadWeights(at("w"));
  std::vector<float> extra(9 * n);
  extra.back() = NAN;
  EXPECT_ERROR(run(session, 9, extra), "mlp: expected a number");
  EXPECT_ERROR(run(session, 10, extra),
               "a tensor of 2970 elements is used with the shape [3300]");
}

} // namespace
} // namespace diecast::test
